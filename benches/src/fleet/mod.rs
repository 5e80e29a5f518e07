//! Several processes of one contender, on a Redis of their own, under requests that arrive at a set rate.

mod log;
mod member;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use peers::{Id, Name, Setup};
use serde::{Deserialize, Serialize};

pub use self::log::{Log, Times};
pub use self::member::serve;
use crate::child::{Child, Job};
use crate::deployment::{Deployment, Hosting};

/// Time for every process to draw its requests before the common start.
const NOTICE: Duration = Duration::from_millis(100);

/// On a new Redis, our writes first wait out one lease. That happens once, so it is not timed.
const FIRST_LEASE: Duration = Duration::from_millis(250);

/// What one process is asked for. Ids have Zipf's distribution, and arrivals Poisson's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Load {
    pub reads_a_second: f64,
    pub writes_a_second: f64,
    /// One write in so many fails.
    pub failing: Option<u32>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// Bring every key into every tier.
    Warm {
        rows: Id,
    },
    Play {
        rows: Id,
        load: Load,
        seed: u64,
        start: SystemTime,
        time: Duration,
    },
    Report,
}

pub struct Fleet {
    pub name: Name,
    pub members: Vec<Child>,
    rows: Id,
    /// Declared after the members, so that they end before their servers do.
    deployment: Deployment,
}

/// A fleet that is serving requests.
pub struct Playing<'a> {
    pub fleet: &'a mut Fleet,
    began: Instant,
    commands: u64,
    cpu_seconds: f64,
}

/// What a fleet did, and what that cost Redis.
pub struct Outcome {
    pub log: Log,
    pub commands: u64,
    /// The share of one core.
    pub redis_cpu: f64,
}

impl Fleet {
    pub fn start(
        name: Name,
        hosting: Hosting,
        processes: usize,
        rows: Id,
        adjust: impl FnOnce(Setup) -> Setup,
    ) -> Result<Self> {
        let deployment = hosting.start()?;
        let job = Job::Member { name, setup: adjust(deployment.setup.clone()) };
        let members = (0..processes).map(|_| Child::spawn(&job)).collect::<Result<_>>()?;
        let mut fleet = Self { name, members, rows, deployment };
        fleet.warm()?;
        if name == Name::Ours {
            std::thread::sleep(FIRST_LEASE);
        }
        Ok(fleet)
    }

    /// The first process goes alone, so that the others do not wait for its locks.
    pub fn warm(&mut self) -> Result<()> {
        let (first, others) = self.members.split_at_mut(1);
        for members in [first, others] {
            ask::<()>(members, &Order::Warm { rows: self.rows })?;
        }
        Ok(())
    }

    /// Gives each process the load for its place. The same place gets the same requests in every fleet.
    pub fn play(&mut self, time: Duration, load: impl Fn(usize) -> Load) -> Result<Playing<'_>> {
        let (start, rows) = (SystemTime::now() + NOTICE, self.rows);
        for (place, member) in self.members.iter_mut().enumerate() {
            member.send(&Order::Play {
                rows,
                load: load(place),
                seed: place as u64,
                start,
                time,
            })?;
        }
        std::thread::sleep(start.duration_since(SystemTime::now()).unwrap_or_default());
        let (commands, cpu_seconds) = (self.deployment.commands(), self.deployment.cpu_seconds()?);
        Ok(Playing { fleet: self, began: Instant::now(), commands, cpu_seconds })
    }

    /// Plays the same load on every process of several fleets at once. Each starts a little after
    /// the last, so their requests do not arrive together.
    pub fn play_all(fleets: &mut [Self], time: Duration, load: Load) -> Result<Vec<Outcome>> {
        // Ours is warmed last, since a process that has been idle for seconds gives up its copies.
        for ours in [false, true] {
            let mut fleets = fleets.iter_mut().filter(|fleet| (fleet.name == Name::Ours) == ours);
            fleets.try_for_each(Self::warm)?;
        }
        let mut playing: Vec<_> = fleets.iter_mut().enumerate().collect();
        playing.sort_by_key(|(_, fleet)| fleet.name != Name::Ours);
        let playing =
            playing.into_iter().map(|(place, fleet)| Ok((place, fleet.play(time, |_| load)?)));
        let playing = playing.collect::<Result<Vec<_>>>()?;
        let outcomes = playing.into_iter().map(|(place, playing)| Ok((place, playing.finish()?)));
        let mut outcomes = outcomes.collect::<Result<Vec<_>>>()?;
        outcomes.sort_by_key(|(place, _)| *place);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }
}

impl Playing<'_> {
    pub fn finish(self) -> Result<Outcome> {
        let Fleet { members, deployment, .. } = self.fleet;
        members.iter_mut().try_for_each(Child::receive::<()>)?;
        let cpu_seconds = deployment.cpu_seconds()? - self.cpu_seconds;
        Ok(Outcome {
            redis_cpu: cpu_seconds / self.began.elapsed().as_secs_f64(),
            commands: deployment.commands() - self.commands,
            log: Log::merged(ask(members, &Order::Report)?),
        })
    }
}

fn ask<T: serde::de::DeserializeOwned>(members: &mut [Child], order: &Order) -> Result<Vec<T>> {
    members.iter_mut().try_for_each(|member| member.send(order))?;
    members.iter_mut().map(Child::receive).collect()
}
