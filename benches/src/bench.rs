//! What a scenario works with: a Redis of its own, the contenders, and interleaved rounds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use peers::{Contender, Database, Id, Name, Setup};
use serde::{Deserialize, Serialize};

use crate::ours::Ours;
use crate::support::Server;
use crate::traffic::warm;

/// Contenders that are connected and ready.
pub type Field = Vec<(Name, Arc<dyn Contender>)>;

#[derive(Clone, PartialEq, Serialize, Deserialize, Parser)]
pub struct Options {
    /// Run only these contenders.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Name>,
    /// How many rounds each median is taken over.
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long a timed round lasts, in milliseconds.
    #[arg(long, default_value_t = 60)]
    round_ms: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

pub struct Bench {
    pub server: Server,
    options: Options,
}

impl Bench {
    pub fn start(options: Options) -> Self {
        let server = Server::start();
        Self { server, options }
    }

    pub fn setup(&self) -> Setup {
        Setup::new(self.server.url())
    }

    pub fn round_time(&self) -> Duration {
        Duration::from_millis(self.options.round_ms)
    }

    /// `seconds` at the default length of a round, and in proportion at another.
    pub fn lasting(&self, seconds: f64) -> Duration {
        let scale = self.options.round_ms as f64 / Options::default().round_ms as f64;
        Duration::from_secs_f64(seconds * scale)
    }

    pub fn includes(&self, name: Name) -> bool {
        self.options.only.is_empty() || self.options.only.contains(&name)
    }

    /// The contenders that suit a scenario and were asked for.
    pub fn names(&self, suits: impl Fn(Name) -> bool) -> impl Iterator<Item = Name> {
        Name::ALL.into_iter().filter(move |&name| suits(name) && self.includes(name))
    }

    /// Connects each suitable contender, in front of a database of its own.
    pub async fn field(&self, setup: &Setup, suits: impl Fn(Name) -> bool) -> Result<Field> {
        let mut field = Field::new();
        for name in self.names(suits) {
            field.push((name, connect(name, setup, Database::new(setup)).await?));
        }
        Ok(field)
    }

    /// A [`Self::field`] that has the ids below `keys` in every tier.
    pub async fn warm_field(
        &self,
        setup: &Setup,
        suits: impl Fn(Name) -> bool,
        keys: Id,
    ) -> Result<Field> {
        let field = self.field(setup, suits).await?;
        for (_, contender) in &field {
            warm(contender.clone(), 0..keys).await?;
        }
        Ok(field)
    }

    /// Gives each entrant a round in turn, again and again, so that a drifting machine affects all
    /// alike. Returns what each one's rounds gave, without the first, which warms up.
    pub async fn rounds<K: Copy, T, R>(
        &self,
        entrants: &[(K, T)],
        mut round: impl AsyncFnMut(&T) -> Result<R>,
    ) -> Result<Vec<(K, Vec<R>)>> {
        let mut results: Vec<_> = entrants.iter().map(|(key, _)| (*key, Vec::new())).collect();
        for number in 0..=self.options.rounds {
            for ((_, entrant), (_, results)) in entrants.iter().zip(&mut results) {
                let result = round(entrant).await?;
                if number > 0 {
                    results.push(result);
                }
            }
        }
        Ok(results)
    }

    /// The median of each entrant's [`Self::rounds`].
    pub async fn medians<K: Copy, T>(
        &self,
        entrants: &[(K, T)],
        round: impl AsyncFnMut(&T) -> Result<f64>,
    ) -> Result<Vec<(K, f64)>> {
        Ok(medians_of(&self.rounds(entrants, round).await?, |&figure| figure))
    }

    /// The median for a scenario with one entrant.
    pub async fn median(&self, mut round: impl AsyncFnMut() -> Result<f64>) -> Result<f64> {
        Ok(self.medians(&[((), ())], async |()| round().await).await?[0].1)
    }
}

pub async fn connect(name: Name, setup: &Setup, db: Database) -> Result<Arc<dyn Contender>> {
    match name {
        Name::Ours => Ok(Ours::connect(setup, db).await?),
        peer => peers::connect(peer, setup, db).await.context(peer.label()),
    }
}

pub fn medians_of<K: Copy, R>(rounds: &[(K, Vec<R>)], figure: impl Fn(&R) -> f64) -> Vec<(K, f64)> {
    let median = |results: &[R]| {
        let mut figures: Vec<f64> = results.iter().map(&figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    };
    rounds.iter().map(|(key, results)| (*key, median(results))).collect()
}
