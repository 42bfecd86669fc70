use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

fn from_variable(name: &str, value: &str) -> Result<Settings> {
    Settings::from_variables([(name, value)])
}

fn from_file(contents: impl AsRef<[u8]>) -> Result<Settings> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    from_variable("RMA_TUNING", file.path().to_str().unwrap())
}

#[track_caller]
fn assert_refused<T: fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

fn values(settings: &Settings) -> Vec<String> {
    settings.entries().into_iter().map(|it| it.value).collect()
}

#[test]
fn sizes_read_as_people_type_them() {
    for text in ["8192", "8k", "8K", "8KiB", "8 KB", " 8 kb ", "8_192", "0x2000", "8192 B"] {
        assert_eq!(parse_size(text), Ok(8192), "{text}");
    }
    assert_eq!(parse_size("1.5 MiB"), Ok(3 << 19));
    assert_eq!(parse_size("8\u{a0}Gi"), Ok(8 << 30));
    for text in ["", "k", "-1", "8 kk", "1.5", "4.000", "8,192", "1.2.3k", "9999999999T"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn times_read_as_people_type_them() {
    for text in ["90", "90s", "1.5 min", "90000ms"] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
    }
}

#[test]
fn variables_override_the_file_and_each_value_knows_its_origin() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "format_version = 1\n[net]\neager_limit = 1\nbounce_limit = 2 KiB # small\n";
    fs::write(&file, text).unwrap();
    let mut settings = Settings::from_variables([
        ("RMA_TUNING", file.path().to_str().unwrap()),
        ("RMA_NET_EAGER_LIMIT", "4k"),
        ("RMA_PEERS", "/opt/peers"),
        ("RMA_FABRIC", ""),
    ])
    .unwrap();
    settings.stats = true;
    assert_eq!(settings.net.eager_limit, Some(4096));
    assert_eq!(settings.net.bounce_limit, Some(2048));
    let entries = settings.entries();
    let origin = |key| entries.iter().find(|it| it.key == key).unwrap().origin.clone();
    let path = file.path().to_owned();
    assert_eq!(origin("net.bounce_limit"), Origin::File { path, line: 4 });
    assert_eq!(origin("net.eager_limit").to_string(), "RMA_NET_EAGER_LIMIT");
    assert_eq!(origin("fabric"), Origin::Default);
    assert_eq!(origin("stats"), Origin::Program);
}

#[test]
fn bad_variables_get_the_nearest_valid_one() {
    for (name, value, expected) in [
        ("RMA_FABIRC", "ofi", "RMA_FABIRC: no such setting; the nearest is RMA_FABRIC"),
        ("RMA_TUNNING", "a", "the nearest is RMA_TUNING"),
        ("RMA_EAGER_LIMIT", "8k", "the nearest is RMA_NET_EAGER_LIMIT"),
        ("RMA_FABRIC", "verb", "the nearest is verbs"),
        ("RMA_STATS", "ture", "the nearest is true"),
        ("RMA_SERVICE_LEVEL", "300", "from 0 to 15; the nearest is 15"),
        ("RMA_RANKS_PER_NODE", "0", "the nearest is 1"),
        ("RMA_BARRIER_RADIX", "-3", "the nearest is 2"),
        ("RMA_EAGER_MEMORY", "16", "the least is 64 KiB"),
        ("RMA_TUNING", "/no/such/file", "/no/such/file: cannot read"),
        ("RMA_TUNING", "/dev/zero", "larger than 1048576 bytes"),
    ] {
        assert_refused(from_variable(name, value), expected);
    }
    let unlike_any = from_variable("RMA_FABRIC", "tcp").unwrap_err().to_string();
    assert!(unlike_any.ends_with("choose from auto, ofi, verbs"), "{unlike_any}");
}

#[test]
fn bad_files_are_refused_by_line() {
    for (rest, expected) in [
        ("[net]\neagre_limit = 1", "line 3: no setting is called \"net.eagre_limit\""),
        ("[nett]\neager_limit = 1", "the nearest is net.eager_limit"),
        ("port = [1]", "line 2: port takes one"),
        ("\n\nport = ", "line 4: not TOML"),
        ("port = 1\nport = 2", "line 3: not TOML"),
    ] {
        assert_refused(from_file(format!("format_version = 1\n{rest}")), expected);
    }
    assert_refused(from_file("new = 1\nformat_version = 2"), "format version 2");
    assert_refused(from_file("port = 1"), "format_version = 1");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}format_version = 1\r\n[node]\r\neager_limit = \"8 KB\"\r\n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &wide] {
        assert_eq!(from_file(bytes).unwrap().node.eager_limit, Some(8192));
    }
}

#[test]
fn tuning_for_another_fabric_is_refused() {
    let settings = from_file("format_version = 1\ntuned_for = 'verbs'").unwrap();
    settings.check_fabric("verbs").unwrap();
    assert_refused(settings.check_fabric("ofi/tcp"), "line 2: this tuning was measured on verbs");
}

fn unusual() -> Settings {
    let mut settings = Settings::default();
    for (key, text) in [
        ("tuned_for", "ofi/verbs;ofi_rxm"),
        ("device", "a\"b'#\\=1k"),
        ("partition_key", "0x8001"),
        ("peer_timeout", "1.5s"),
        ("fabric_atomics", "off"),
        ("allgather", "Tree"),
        ("node.rdma_threshold", "never"),
        ("net.eager_limit", "1000"),
    ] {
        settings.set(key, text).unwrap();
    }
    settings
}

#[test]
fn a_written_file_reads_back_and_notes_stay_comments() {
    let mut notes = vec![("", "first\nstats = true\rport = 2".to_owned())];
    notes.extend(CATALOG.iter().map(|it| (it.key, "measured".to_owned())));
    let read = from_file(unusual().to_tuning(&notes)).unwrap();
    assert_eq!(values(&read), values(&unusual()));
}

#[test]
fn writing_keeps_what_stood_there() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("site.toml");
    fs::write(&path, "precious").unwrap();
    check_writable(&path).unwrap();
    let kept = unusual().write_tuning(&path, &[]).unwrap().unwrap();
    assert_eq!(unusual().write_tuning(&path, &[]).unwrap(), None);
    Settings::default().write_tuning(&path, &[]).unwrap();
    assert_eq!(fs::read_to_string(kept).unwrap(), "precious");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    assert_refused(check_writable(path.join("below")), "cannot write");
    assert_refused(check_writable(&folder), "is a directory");
}

#[test]
fn a_name_that_cannot_be_written_is_refused_beforehand() {
    let folder = tempfile::tempdir().unwrap();
    let (too_long, too_long_to_keep) = ("x".repeat(256), "x".repeat(255));
    fs::write(folder.path().join(&too_long_to_keep), "precious").unwrap();
    for (link, target) in [("loop", "loop"), ("astray", "absent/file"), ("slash", "absent/")] {
        symlink(target, folder.path().join(link)).unwrap();
    }
    for name in ["absent/", "absent/.", &too_long, &too_long_to_keep, "loop", "astray", "slash"] {
        assert_refused(check_writable(folder.path().join(name)), "cannot write");
    }
}

#[test]
fn writing_follows_links_and_keeps_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, file] = ["first", "second", "file"].map(|name| folder.path().join(name));
    symlink("second", &first).unwrap();
    symlink(&file, &second).unwrap();
    unusual().write_tuning(&first, &[]).unwrap();
    for mode in [0o666, 0o600] {
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        unusual().write_tuning(&first, &[]).unwrap();
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, mode);
    }
    assert!(first.is_symlink() && second.is_symlink());
}

#[test]
fn mangled_files_are_refused_or_mean_something_writable() {
    let mut random = fastrand::Rng::with_seed(1);
    let sound = unusual().to_tuning(&[]).into_bytes();
    for _ in 0..500 {
        let mut bytes = sound.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice(*b"09.-=\"'#[]\nk \0\xff").unwrap();
        }
        if let Ok(settings) = from_file(bytes) {
            let again = from_file(settings.to_tuning(&[])).unwrap();
            assert_eq!(values(&again), values(&settings));
        }
    }
}

#[test]
fn a_file_of_version_1_keeps_its_meaning() {
    let stored = include_str!("version-1.toml");
    // As it comes from a web page, and from an old editor.
    for text in [stored.to_owned(), stored.replace(' ', "\u{a0}"), stored.replace('\n', "\r")] {
        let limits = |eager_limit, rdma_threshold, bounce_limit| PathLimits {
            eager_limit: Some(eager_limit),
            rdma_threshold: Some(rdma_threshold),
            block_threshold: None,
            bounce_limit,
        };
        let expected = Settings {
            tuned_for: Some("verbs".to_owned()),
            peer_timeout: Duration::from_secs(45),
            cross_memory: false,
            max_pending: 2048,
            barrier_radix: 4,
            allgather: Allgather::Tree,
            node: limits(1024, 128 << 10, None),
            net: limits(8192, 0, Some(3 << 19)),
            ..Settings::default()
        };
        assert_eq!(values(&from_file(text).unwrap()), values(&expected));
    }
}

#[test]
fn the_reference_is_in_step_with_the_catalog() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    let page = fs::read_to_string(page).unwrap();
    let row = |setting: &Setting| {
        let (Setting { key, meaning, .. }, variable) = (setting, setting.variable());
        let default = (setting.show)(&Settings::default());
        let ranks = if setting.shared { "agree" } else { "" };
        format!("| `{key}` | `{variable}` | {default} | {ranks} | {meaning} |\n")
    };
    let table: String = CATALOG.iter().map(row).collect();
    assert!(page.contains(&format!("---|\n{table}\n")), "docs/settings.md should have:\n{table}");
    let example = page.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    assert_eq!(from_file(example).unwrap().net.eager_limit, Some(8192));
}
