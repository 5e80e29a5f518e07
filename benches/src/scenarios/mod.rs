//! What is measured.

mod batches;
mod bloom;
mod builds;
mod dependencies;
mod fleets;
mod floods;
mod freshness;
mod http;
pub mod memory;
mod reads;
mod service;
pub mod stampede;
mod variants;
mod wide;
mod writes;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::bench::Bench;
use crate::report::{Line, Section};

pub struct Scenario {
    pub name: &'static str,
    pub section: Section,
    pub run: fn(&Bench) -> LocalBoxFuture<'_, Result<Vec<Line>>>,
}

impl Scenario {
    pub fn answers_to(&self, name: &str) -> bool {
        name == self.name || name == self.section.name()
    }
}

macro_rules! scenarios {
    ($($section:ident { $($name:literal => $run:path,)* })*) => {
        &[$($(Scenario {
            name: $name,
            section: Section::$section,
            run: |bench| Box::pin($run(bench)),
        },)*)*]
    };
}

/// In the order of the page.
pub const SCENARIOS: &[Scenario] = scenarios! {
    Service {
        "requests" => service::requests,
    }
    Fleet {
        "paced" => fleets::paced_hits,
        "hit-cost" => fleets::cost_of_hits,
        "evict" => fleets::eviction,
        "throttled" => fleets::throttled,
        "scale" => fleets::scale,
    }
    Peers {
        "hit" => reads::hit,
        "hit-crowd" => reads::hit_crowd,
        "hit-arc" => reads::hit_arc,
        "redis-hit" => reads::redis_hit,
        "redis-hit-crowd" => reads::redis_hit_crowd,
        "miss" => reads::miss,
        "miss-crowd" => reads::miss_crowd,
        "miss-trips" => reads::miss_trips,
        "stampede" => stampede::stampede,
        "stale" => freshness::stale,
        "race" => freshness::race,
    }
    Wide {
        "value-16b" => wide::tiny_values,
        "value-30kb" => wide::large_values,
        "value-1mb" => wide::huge_values,
        "keys" => wide::keys,
        "working-set" => wide::working_set,
        "mixed" => wide::mixed,
        "slow-link" => wide::slow_link,
        "footprint" => memory::per_entry,
    }
    Features {
        "variants" => variants::variants,
        "dependencies" => dependencies::dependencies,
        "closures" => dependencies::closures,
        "memory-store" => variants::memory_store,
        "batch" => batches::beside_mget,
        "write-trips" => writes::trips,
        "failing-write" => floods::times,
        "write-flood" => floods::redis_work,
        "evict-many" => writes::many_keys,
        "evict-tag" => writes::tag,
        "hot-key" => writes::hot_key,
        "bloom" => bloom::small,
        "bloom-large" => bloom::large,
    }
    Build {
        "compile" => builds::compile_time,
    }
    Long {
        "batch-huge" => batches::huge,
        "ten-million" => memory::ten_million,
        "http" => http::apps,
        "metrics" => builds::metrics,
    }
};
