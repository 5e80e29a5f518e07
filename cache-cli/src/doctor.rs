//! `cachectl doctor`.

use std::fmt;
use std::time::Duration;

use cache_runtime::inspect::{Fleet, Inspector, ServerInfo};
use cache_runtime::{Error, Mode, StoreErrorKind};
use serde::Serialize;

use crate::output::{Millis, count, size, under};

/// Every miss takes a round trip and every write several, so beyond this the cache costs as much as
/// a simple query.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(5);

#[derive(Default, Serialize)]
pub struct Report {
    checks: Vec<Check>,
    /// What is left of each lease.
    leases_ms: Vec<Millis>,
    switched_off: Vec<String>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    finding: String,
    advice: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failure,
}

pub async fn examine(inspector: &Inspector) -> Report {
    let mut report = Report::default();
    let cache = inspector.cache();
    match cache.ready().await {
        Ok(()) => report.ok("commands", "this user can read, store and evict"),
        Err(error) => report.fail("commands", &error),
    }
    let round_trip = match inspector.round_trip().await {
        Ok(round_trip) => round_trip,
        Err(_) if report.has_failure() => return report,
        Err(error) => {
            report.fail("round trip", &error);
            return report;
        }
    };
    let advice =
        "run the service in the same zone as Redis; from elsewhere, this figure means little";
    let finding = format!("{round_trip:.2?} from here");
    report.warn_if(round_trip > SLOW_ROUND_TRIP, "round trip", finding, advice);

    if cache.stats().mode == Mode::Tracking {
        report.ok("tracking", "Redis pushes changes");
    } else {
        let finding = "there is none, so a local copy lives a second at most, and waiters poll";
        let advice = "allow `+client|tracking +client|caching`, if the server has them and RESP3";
        report.warn("tracking", finding, advice);
    }
    if inspector.hears_notices().await {
        report.ok("notices", "this user can subscribe and publish");
    } else {
        let finding = "they do not get through, so there are no local copies";
        let advice =
            "allow `+subscribe +publish` on the prefix's channels, if the server has pub/sub";
        report.warn("notices", finding, advice);
    }
    match inspector.fleet().await {
        Ok(fleet) => report.check_fleet(fleet, inspector.prefix()),
        Err(error) => report.fail("leases", &error),
    }
    // Last, as a proxy may close the connection at this.
    match inspector.servers().await {
        Ok(servers) => servers.iter().for_each(|server| report.check_server(server)),
        Err(error) => {
            let finding = format!("the version and the eviction policy are unknown: {error}");
            report.warn("server", finding, "allow this user `+info`, or look them up at your host");
        }
    }
    report
}

impl Report {
    pub fn has_failure(&self) -> bool {
        self.checks.iter().any(|check| check.status == Status::Failure)
    }

    fn check_server(&mut self, server: &ServerInfo) {
        let at = server.address.as_ref().map(|address| format!("{address}: ")).unwrap_or_default();
        let names = [("Valkey", "valkey_version"), ("Redis", "redis_version")];
        let version = names.iter().find_map(|(name, field)| Some((name, server.field(field)?)));
        let (name, version) = version.unwrap_or((&"an unknown server", ""));
        let advice = "a miss costs Redis less from 7.0 on";
        self.warn_if(version.starts_with("6."), "version", format!("{at}{name} {version}"), advice);

        let bytes = |field| server.field(field).and_then(|text| text.parse::<u64>().ok());
        let (Some(used), Some(limit), Some(policy)) =
            (bytes("used_memory"), bytes("maxmemory"), server.field("maxmemory_policy"))
        else {
            let advice = "look up `maxmemory` and the eviction policy at your host";
            return self.warn("memory", format!("{at}the server does not say"), advice);
        };
        let of = if limit == 0 { "and no limit".into() } else { format!("of {}", size(limit)) };
        let advice = "set `maxmemory`, or the cache can grow until the system ends Redis";
        self.warn_if(limit == 0, "memory", format!("{at}{} used, {of}", size(used)), advice);
        let advice = match policy {
            "noeviction" => {
                "set `maxmemory-policy volatile-lru`; as it is, a full Redis stores nothing"
            }
            "volatile-ttl" => {
                "set `maxmemory-policy volatile-lru`; as it is, locks and write marks go first"
            }
            _ => {
                "set `maxmemory-policy volatile-lru`; as it is, filters and switches can be dropped"
            }
        };
        let is_good = matches!(policy, "volatile-lru" | "volatile-lfu" | "volatile-random");
        self.warn_if(!is_good, "policy", format!("{at}{policy}"), advice);
    }

    fn check_fleet(&mut self, Fleet { leases, switched_off }: Fleet, prefix: &str) {
        self.leases_ms = leases.into_iter().map(Millis).collect();
        let mut finding = format!("{} {}", count(self.leases_ms.len(), "holder"), under(prefix));
        if !self.leases_ms.is_empty() {
            let rests: Vec<_> = self.leases_ms.iter().map(Millis::to_string).collect();
            finding = format!("{finding}, with {} left", rests.join(", "));
        }
        self.ok("leases", finding);
        if switched_off.is_empty() {
            self.ok("switches", "everything is on");
        } else {
            let finding = format!("off: {}", switched_off.join(", "));
            self.warn("switches", finding, "run `cachectl on` when the reason has passed");
        }
        self.switched_off = switched_off;
    }

    fn ok(&mut self, name: &'static str, finding: impl Into<String>) {
        self.checks.push(Check { name, status: Status::Ok, finding: finding.into(), advice: None });
    }

    fn warn(&mut self, name: &'static str, finding: impl Into<String>, advice: &'static str) {
        let (finding, advice) = (finding.into(), Some(advice));
        self.checks.push(Check { name, status: Status::Warning, finding, advice });
    }

    fn warn_if(&mut self, is_bad: bool, name: &'static str, finding: String, advice: &'static str) {
        if is_bad { self.warn(name, finding, advice) } else { self.ok(name, finding) }
    }

    fn fail(&mut self, name: &'static str, error: &Error) {
        let advice =
            if let Error::Unavailable(cause) = error { remedy(cause.kind()) } else { None };
        self.checks.push(Check {
            name,
            status: Status::Failure,
            finding: error.to_string(),
            advice,
        });
    }
}

fn remedy(kind: StoreErrorKind) -> Option<&'static str> {
    Some(match kind {
        StoreErrorKind::Unreachable | StoreErrorKind::TimedOut => {
            "check the host, the port, the firewall, and whether the server wants `rediss://`"
        }
        StoreErrorKind::Authentication => {
            "check the user and password; for a private certificate, give --cacert or --insecure"
        }
        StoreErrorKind::PermissionDenied => {
            "check --prefix, and allow the command with ACL SETUSER"
        }
        StoreErrorKind::Unsupported => "use Redis 6.2 or later, or Valkey, with Lua scripts",
        StoreErrorKind::ReadOnly => "use the primary, and check its disk and its replicas",
        StoreErrorKind::Full => "raise `maxmemory`, or set `maxmemory-policy volatile-lru`",
        StoreErrorKind::Busy => "try again, and check `maxclients`",
        _ => return None,
    })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, status, finding, advice } in &self.checks {
            let status = match status {
                Status::Ok => "ok",
                Status::Warning => "WARN",
                Status::Failure => "FAIL",
            };
            writeln!(out, "{status:<5} {name:<11} {finding}")?;
            if let Some(advice) = advice {
                writeln!(out, "{:17} -> {advice}", "")?;
            }
        }
        Ok(())
    }
}
