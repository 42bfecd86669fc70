//! Compares the checked-in bindings with the installed headers.
//!
//! A Rust program prints what the bindings say of every field and constant, as C assertions,
//! and the C compiler checks them. `C_INCLUDE_PATH` selects other headers.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// Stands in for the `libc` crate, which a bare `rustc` cannot see.
const PRELUDE: &str = "
mod libc {
    pub use core::ffi::*;
    #[derive(Clone, Copy)] #[repr(C)] pub struct iovec(*mut c_void, usize);
    // Only their size and alignment matter, and the C compiler checks those.
    const MUTEX_WORDS: usize = if cfg!(target_arch = \"aarch64\") { 6 } else { 5 };
    pub type pthread_mutex_t = [u64; MUTEX_WORDS];
    pub type pthread_cond_t = [u64; 6];
}
fn size_of_field<T, F>(_: fn(&T) -> *const F) -> usize { size_of::<F>() }
";

fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Rust statements that print one assertion for each constant and each field in `bindings`.
fn printer(bindings: &str, skip: impl Fn(&str) -> bool) -> String {
    let mut program = String::new();
    let mut assert = |c: String, rust: String| {
        writeln!(
            program,
            r#"println!("_Static_assert({c} == {{}}ULL, \"{c}\");", ({rust}) as u64);"#
        )
        .unwrap();
    };
    let mut structure = None;
    for line in bindings.lines() {
        let words: Vec<_> = line.split([' ', ':']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            ["pub", "const", name, ..] if !skip(name) => {
                assert(format!("(unsigned long long) {name}"), name.into());
            }
            // Anonymous types and members have no name in C; those around them pin them down.
            ["pub", kind @ ("struct" | "union"), name, "{"] if !name.contains("__bindgen") => {
                structure = Some((kind, name));
            }
            ["}"] => structure = None,
            ["pub", field, ..] if !field.contains("bindgen") && !skip(field) => {
                let Some((kind, name)) = structure else { continue };
                let member = field.trim_suffix('_');
                assert(
                    format!("offsetof({kind} {name}, {member})"),
                    format!("core::mem::offset_of!({name}, {field})"),
                );
                assert(
                    format!("sizeof((({kind} {name} *) 0)->{member})"),
                    format!("size_of_field(|it: &{name}| unsafe {{ &raw const it.{field} }})"),
                );
            }
            _ => {}
        }
    }
    program
}

/// Checks the bindings in `src/{module}/sys`, except for the names that `skip` picks.
fn check(module: &str, skip: impl Fn(&str) -> bool) {
    let sys = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module).join("sys");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("layouts-{module}"));
    fs::create_dir_all(&scratch).unwrap();
    let bindings = fs::read_to_string(sys.join("generated.rs")).unwrap();
    let printer = printer(&bindings, skip);
    assert!(printer.lines().count() > 100, "the bindings were not understood");
    let program = format!("{PRELUDE}{bindings}\nfn main() {{ {printer} }}");
    fs::write(scratch.join("print.rs"), program).unwrap();
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    run(Command::new(rustc)
        .args(["--edition=2024", "-Awarnings", "print.rs"])
        .current_dir(&scratch));
    fs::write(scratch.join("check.c"), run(&mut Command::new(scratch.join("print")))).unwrap();
    run(Command::new("cc")
        .args(["-fsyntax-only", "-include", "stddef.h", "-include"])
        .args([sys.join("wrapper.h"), scratch.join("check.c")]));
}

#[test]
fn libfabric() {
    // Bindgen takes an enumeration whole. These members are unused, and changed or went in 2.0.
    const CHANGED: [&str; 5] = ["_LAST", "_MAX", "FI_ADDR_", "FI_EP_SOCK_", "FI_VOID"];
    check("ofi", |name| CHANGED.iter().any(|part| name.contains(part)));
}

#[test]
fn ibverbs() {
    check("verbs", |_| false);
}
