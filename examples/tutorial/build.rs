//! Joins the tutorial's Rust blocks, as its reader does.

use std::path::Path;
use std::{env, fs};

const PAGE: &str = "../../docs/tutorial.md";

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).unwrap();
    let code: String = page.split("```").filter_map(|block| block.strip_prefix("rust")).collect();
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("tutorial.rs"), code).unwrap();
}
