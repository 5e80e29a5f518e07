//! From the options and the environment to a connection.

use anyhow::{Context, Result};
use cache_runtime::inspect::Inspector;
use cache_runtime::{Config, Error, StoreErrorKind};
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// The address of Redis; repeat it for several Sentinels or nodes
    #[arg(long, global = true)]
    url: Vec<String>,
    /// The prefix that the service gives its cache
    #[arg(long, global = true)]
    prefix: Option<String>,
    /// Use the primary that the Sentinels at the URLs monitor under this name
    #[arg(long, global = true, value_name = "NAME")]
    sentinel: Option<String>,
    /// The user, password and database of that primary, if the first URL's are not
    #[arg(long, global = true, value_name = "URL")]
    sentinel_primary: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<String>,
    /// Present this PEM certificate
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<String>,
    /// The PEM key of that certificate
    #[arg(long = "key", global = true, value_name = "FILE")]
    cert_key: Option<String>,
    /// Accept any certificate from the server
    #[arg(long, global = true)]
    insecure: bool,
    /// How long Redis may be silent
    #[arg(long, global = true, default_value = "5s")]
    timeout: String,
}

impl Options {
    /// Returns once the first attempt has ended, even if it has failed.
    pub async fn connect(self) -> Result<Inspector> {
        let mut config = self.config()?;
        let inspector = inspect(config.clone())?;
        // That is how a node of a cluster is refused.
        if is_unsupported(&inspector).await {
            config.set("cluster", "true")?;
            if let Ok(cluster) = inspect(config)
                && !is_unsupported(&cluster).await
            {
                return Ok(cluster);
            }
        }
        Ok(inspector)
    }

    fn config(self) -> Result<Config> {
        let settings = [
            ("url", Some(self.url.join(" ")).filter(|_| !self.url.is_empty())),
            ("cluster", (self.url.len() > 1 && self.sentinel.is_none()).then(|| "true".into())),
            ("prefix", self.prefix),
            ("sentinel", self.sentinel),
            ("sentinel_primary", self.sentinel_primary),
            ("tls_root_certificates", self.cacert),
            ("tls_client_certificate", self.cert),
            ("tls_client_key", self.cert_key),
            ("tls_accept_any_certificate", self.insecure.then(|| "true".into())),
            ("timeout", Some(self.timeout)),
        ];
        let mut config = Config::from_env()?;
        for (name, value) in settings {
            if let Some(value) = value {
                config.set(name, &value)?;
            }
        }
        Ok(config)
    }
}

fn inspect(config: Config) -> Result<Inspector> {
    // Without local copies it takes no lease, so no write waits for it.
    let cache = config.with(|builder| builder.local_bytes(0)).build()?;
    Inspector::new(cache).context("that cache is not in Redis")
}

async fn is_unsupported(inspector: &Inspector) -> bool {
    let health = inspector.cache().ready().await;
    matches!(health, Err(Error::Unavailable(cause)) if cause.kind() == StoreErrorKind::Unsupported)
}
