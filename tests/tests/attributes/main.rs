//! The attributes on every kind of signature and with every option, over the memory store.

mod arguments;
mod batches;
mod fixtures;
mod futures;
mod generics;
mod handles;
mod keys;
mod options;
mod recursion;
mod refresh;
mod services;
mod sharing;
mod signatures;
mod spellings;
mod traits;
mod writes;

#[test]
fn each_mistake_gives_one_error() {
    trybuild::TestCases::new().compile_fail("tests/attributes/ui/*.rs");
}
