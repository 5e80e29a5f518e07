//! The servers, and the processes that share them.

use std::time::Duration;

use super::Inspector;
use crate::base::error::Error;
use crate::base::time::Instant;
use crate::format::generations::{Generations, Selection};
use crate::format::raw_key::{HEARTBEAT, RECORD};
use crate::format::record::Record;
use crate::store::{Action, Outcome, Step};

const ROUND_TRIPS: usize = 15;

/// What one primary says of itself.
pub struct ServerInfo {
    /// On a cluster.
    pub address: Option<String>,
    report: String,
}

/// What the record says.
#[derive(Default)]
pub struct Fleet {
    /// What is left of each lease.
    pub leases: Vec<Duration>,
    /// Templates, and `everything`.
    pub switched_off: Vec<String>,
}

impl ServerInfo {
    /// By its name in `INFO`.
    #[must_use]
    pub fn field(&self, name: &str) -> Option<&str> {
        self.report.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

impl Inspector {
    /// A proxy may close the connection at this.
    pub async fn servers(&self) -> Result<Vec<ServerInfo>, Error> {
        let reports = self.survey().ask_each("INFO").await.map_err(Error::Unavailable)?;
        Ok(reports.into_iter().map(|(address, report)| ServerInfo { address, report }).collect())
    }

    /// The median time of a read.
    pub async fn round_trip(&self) -> Result<Duration, Error> {
        let mut times = [Duration::ZERO; ROUND_TRIPS];
        for time in &mut times {
            let began = Instant::now();
            self.read(HEARTBEAT).await?;
            *time = began.elapsed();
        }
        times.sort_unstable();
        Ok(times[ROUND_TRIPS / 2])
    }

    /// Whether this user has subscribed, and has heard a message of its own.
    pub async fn hears_notices(&self) -> bool {
        let fleet = &self.engine.fleet;
        // The task that answers this has by then been told how subscribing went.
        fleet.sync().await.is_ok() && fleet.history().is_some_and(|it| it.lock().is_subscribed())
    }

    /// Who holds a lease, and what is switched off.
    pub async fn fleet(&self) -> Result<Fleet, Error> {
        let Outcome::Found(bytes) = self.read(RECORD).await? else { return Ok(Fleet::default()) };
        let Some(record) = Record::parse(&bytes) else { return Ok(Fleet::default()) };
        let now = self.engine.store.now();
        let rests = record.leases.iter().map(|(_, end)| now.until(*end));
        let name = |selection| match selection {
            Selection::Template(pattern) => pattern.as_str().to_owned(),
            Selection::All | Selection::AllAndFilters => "everything".to_owned(),
        };
        Ok(Fleet {
            leases: rests.filter(|rest| !rest.is_zero()).collect(),
            switched_off: Generations::parse(&record.generations)
                .switched_off()
                .map(name)
                .collect(),
        })
    }

    async fn read(&self, key: &[u8]) -> Result<Outcome, Error> {
        let step = Step::new(&key.into(), Action::Get);
        self.engine.store.run_one(step).await.map_err(Error::Unavailable)
    }
}
