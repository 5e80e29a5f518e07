//! The runtime's modules import only from those that are declared after them.

use std::fs;
use std::path::{Path, PathBuf};

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../cache-runtime/src")
}

/// The modules that `file` declares, in order.
fn modules_in(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let declared = text.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    declared.map(String::from).collect()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return entries.flat_map(|entry| rust_files(&entry)).collect();
    }
    let is_rust = path.extension().is_some_and(|extension| extension == "rs");
    Vec::from_iter((is_rust && path.exists()).then(|| path.to_owned()))
}

/// The name after each `prefix` in the code, comments aside.
fn names_after(prefix: &str, file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    code.flat_map(|line| line.split(prefix).skip(1).map(name)).collect()
}

/// Returns how many imports it checked.
fn assert_imports_point_down(folder: &Path, root: &str, prefix: &str) -> usize {
    let (modules, mut checked) = (modules_in(&folder.join(root)), 0);
    // The simulator stands above all, and uses the public names as a program does.
    for (level, module) in modules.iter().enumerate().filter(|(_, module)| *module != "simulation")
    {
        let (path, root_file) = (folder.join(module), folder.join(module).with_extension("rs"));
        for file in [rust_files(&path), rust_files(&root_file)].concat() {
            let mut imported = names_after(prefix, &file);
            if file == root_file || file == path.join("mod.rs") {
                imported.extend(
                    names_after("super::", &file).into_iter().filter(|name| modules.contains(name)),
                );
            }
            for name in imported {
                assert!(modules[level..].contains(&name), "{} uses {prefix}{name}", file.display());
                checked += 1;
            }
        }
    }
    checked
}

#[test]
fn each_layer_imports_only_from_below() {
    assert!(assert_imports_point_down(&source_folder(), "lib.rs", "crate::") > 100);
}

#[test]
fn so_does_each_module_of_the_protocol() {
    let folder = source_folder().join("protocol");
    assert!(assert_imports_point_down(&folder, "mod.rs", "crate::protocol::") > 20);
}
