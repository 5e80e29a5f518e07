//! The code is in `docs/tutorial.md`.

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));
