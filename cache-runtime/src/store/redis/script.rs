//! The Lua behind the steps that Redis has no command for.

use std::sync::LazyLock;

use redis::Cmd;

pub(super) struct Script {
    source: &'static str,
    hash: String,
}

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| {
            Script::new(concat!(include_str!("scripts/prelude.lua"), include_str!($file)))
        })
    };
}

pub(super) static CLAIM: LazyLock<Script> = script!("scripts/claim.lua");
pub(super) static SWAP: LazyLock<Script> = script!("scripts/swap.lua");
pub(super) static FILL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/fill.lua")));
pub(super) static MARK: LazyLock<Script> = script!("scripts/mark.lua");
pub(super) static BLOOM: LazyLock<Script> = script!("scripts/bloom.lua");

/// How a command names its script.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    ByHash,
    /// For a server that has forgotten it; this also teaches it.
    BySource,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    pub(super) fn start(&self, command: &mut Cmd, naming: Naming, keys: usize) {
        match naming {
            Naming::ByHash => command.arg("EVALSHA").arg(&self.hash),
            Naming::BySource => command.arg("EVAL").arg(self.source),
        }
        .arg(keys);
    }

    /// The commands that teach a server every script, so that first calls take no extra trip.
    pub(super) fn load_all() -> impl Iterator<Item = Cmd> {
        [&CLAIM, &SWAP, &FILL, &MARK, &BLOOM]
            .into_iter()
            .map(|script| redis::cmd("SCRIPT").arg("LOAD").arg(script.source).take())
    }
}
