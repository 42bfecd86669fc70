//! The raw PMIx ABI, which `scripts/bindings` writes to `generated.rs`.

#[rustfmt::skip]
#[allow(dead_code, non_camel_case_types, non_snake_case)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated;

pub use generated::*;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    macro_rules! layouts {
        ($($name:ident: $($field:ident)*;)*) => {[$(
            (concat!("sizeof(", stringify!($name), ")"), size_of::<$name>() as i64),
            $((
                concat!("offsetof(", stringify!($name), ", ", stringify!($field), ")"),
                offset_of!($name, $field) as i64,
            ),)*
        )*]};
    }

    macro_rules! constants {
        ($($name:ident)*) => { [$((stringify!($name), i64::from($name))),*] };
    }

    #[test]
    fn the_bindings_agree_with_the_installed_headers() {
        let layouts = layouts! {
            pmix_proc_t: nspace rank;
            pmix_byte_object_t: bytes size;
            pmix_value_t: data;
            pmix_info_t: key flags value;
            pmix_app_t: cmd argv env cwd maxprocs info ninfo;
        };
        let constants = constants! {
            PMIX_SUCCESS PMIX_ERR_NOT_FOUND PMIX_BOOL PMIX_UINT32 PMIX_BYTE_OBJECT PMIX_GLOBAL
        };
        let wildcard = ("PMIX_RANK_WILDCARD", PMIX_WHOLE_JOB.into());
        let mut source = "#include <stddef.h>\n#include <pmix.h>\n".to_owned();
        for (c, rust) in layouts.into_iter().chain(constants).chain([wildcard]) {
            source += &format!("_Static_assert(({c}) == {rust}, \"{c}\");\n");
        }
        let compile = "cc $(pkg-config --cflags pmix) -fsyntax-only -x c -";
        let compiler = Command::new("sh").args(["-c", compile]).stdin(Stdio::piped()).spawn();
        let mut compiler = compiler.unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "see the compiler's messages");
    }
}
