//! The Lua behind the steps that Redis has no command for.

use std::sync::LazyLock;

use redis::Cmd;

pub(super) struct Script {
    pub(super) source: &'static str,
    hash: String,
}

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| {
            Script::new(concat!(include_str!("scripts/prelude.lua"), include_str!($file)))
        })
    };
}

pub(super) static LOOKUP: LazyLock<Script> = script!("scripts/lookup.lua");
pub(super) static SWAP: LazyLock<Script> = script!("scripts/swap.lua");
pub(super) static MARK: LazyLock<Script> = script!("scripts/mark.lua");
pub(super) static VERSION: LazyLock<Script> = script!("scripts/version.lua");
pub(super) static BLOOM: LazyLock<Script> = script!("scripts/bloom.lua");
pub(super) static RECORD: LazyLock<Script> = script!("scripts/record.lua");
pub(super) static PROBE: LazyLock<Script> = script!("scripts/probe.lua");

/// How a command names its script.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum EvalMode {
    ByHash,
    /// For a server that has forgotten it; this also teaches it.
    BySource,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    pub(super) fn start(&self, command: &mut Cmd, mode: EvalMode, keys: usize) {
        match mode {
            EvalMode::ByHash => command.arg("EVALSHA").arg(&self.hash),
            EvalMode::BySource => command.arg("EVAL").arg(self.source),
        }
        .arg(keys);
    }

    /// The commands that teach a server the steps' scripts, so that first calls take no extra trip.
    pub(super) fn load_all() -> impl Iterator<Item = Cmd> {
        [&LOOKUP, &SWAP, &MARK, &VERSION, &BLOOM, &RECORD]
            .into_iter()
            .map(|script| redis::cmd("SCRIPT").arg("LOAD").arg(script.source).take())
    }
}
