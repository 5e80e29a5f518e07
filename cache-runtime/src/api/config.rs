//! Settings as text, from a configuration file or the environment.

use std::time::Duration;
use std::{env, fmt};

use bytesize::ByteSize;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Builder, Cache};
use crate::base::error::Error;

/// The URL that stands for [`Builder::memory`].
const MEMORY: &str = "memory://";

/// Takes a setting's text, or says what it must be. That never repeats the text, which may be secret.
type Setter = fn(&mut Config, &str) -> Result<(), String>;

const SETTINGS: &[(&str, Setter)] = &[
    ("url", |config, text| {
        text.clone_into(&mut config.url);
        Ok(())
    }),
    ("cluster", |config, text| flag(text).map(|is_on| config.is_cluster = is_on)),
    ("sentinel", |config, text| {
        config.sentinel = Some(clean(text).to_owned());
        Ok(())
    }),
    #[cfg(feature = "sentinel")]
    ("sentinel_primary", |config, text| {
        config.apply(Builder::sentinel_primary, Ok(text.to_owned()))
    }),
    ("prefix", |config, text| config.apply(Builder::prefix, Ok(text.to_owned()))),
    ("timeout", |config, text| config.apply(Builder::timeout, duration(text))),
    ("lock_ttl", |config, text| config.apply(Builder::lock_ttl, duration(text))),
    ("outage_grace", |config, text| config.apply(Builder::outage_grace, duration(text))),
    ("replica_lag", |config, text| config.apply(Builder::replica_lag, duration(text))),
    ("verify", |config, text| config.apply(Builder::verify, share(text))),
    ("local_bytes", |config, text| config.apply(Builder::local_bytes, size(text))),
    ("max_value_bytes", |config, text| config.apply(Builder::max_value_bytes, size(text))),
    ("tls_root_certificates", |config, text| pem(text).map(|pem| config.tls.roots = Some(pem))),
    ("tls_client_certificate", |config, text| pem(text).map(|pem| config.tls.client = Some(pem))),
    ("tls_client_key", |config, text| pem(text).map(|pem| config.tls.key = Some(pem))),
    ("tls_accept_any_certificate", |config, text| flag(text).map(|on| config.tls.accepts_any = on)),
];

/// A cache's address and settings, deserialized or read from the environment.
///
/// The names are those of [`Builder`]'s methods, and `url`, `cluster`, `sentinel`,
/// `tls_client_certificate` and `tls_client_key`. Any other is an error.
///
/// ```
/// let json = r#"{ "url": "memory://", "prefix": "shops:", "timeout": "100ms", "local_bytes": "1 GiB" }"#;
/// let cache = serde_json::from_str::<cache_runtime::Config>(json)?.build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Config {
    builder: Builder,
    url: String,
    is_cluster: bool,
    sentinel: Option<String>,
    tls: Tls,
}

#[derive(Clone, Default, PartialEq)]
struct Tls {
    roots: Option<Vec<u8>>,
    client: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    accepts_any: bool,
}

impl Config {
    /// Reads each setting from `CACHE_` and its name in capitals, such as `CACHE_TIMEOUT`. Without
    /// `CACHE_URL`, the address is `REDIS_URL`. An empty variable counts as unset.
    ///
    /// # Errors
    /// If a variable's value is unusable. The error names the variable.
    pub fn from_env() -> Result<Self, Error> {
        let own =
            SETTINGS.iter().map(|(name, set)| (format!("CACHE_{}", name.to_uppercase()), set));
        let mut config = Self::default();
        for (variable, set) in [("REDIS_URL".to_owned(), &SETTINGS[0].1)].into_iter().chain(own) {
            let outcome = match env::var(&variable) {
                Ok(text) if !clean(&text).is_empty() => set(&mut config, &text),
                Err(env::VarError::NotUnicode(_)) => Err("is not UTF-8".into()),
                _ => Ok(()),
            };
            outcome.map_err(|problem| Error::Setting(format!("`{variable}` {problem}")))?;
        }
        Ok(config)
    }

    /// Sets or replaces one setting, as from a command line.
    ///
    /// # Errors
    /// If there is no such setting, or the value is unusable.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Error> {
        // `lock-ttl`, `lockTtl` and `LOCK_TTL` are all `lock_ttl`.
        let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        let Some((_, set)) = SETTINGS.iter().find(|(known, _)| letters(known) == letters(name))
        else {
            let known: Vec<_> = SETTINGS.iter().map(|(name, _)| *name).collect();
            let known = known.join(", ");
            return Err(Error::Setting(format!("there is no `{name}`; the settings are {known}")));
        };
        set(self, value).map_err(|problem| Error::Setting(format!("`{name}` {problem}")))
    }

    /// Adds what text cannot say, such as [`Builder::credentials`].
    #[must_use]
    pub fn with(self, change: impl FnOnce(Builder) -> Builder) -> Self {
        Self { builder: change(self.builder), ..self }
    }

    /// Builds the cache, which connects in the background.
    ///
    /// # Errors
    /// If there is no URL, or the settings do not fit together.
    pub fn build(self) -> Result<Cache, Error> {
        let (builder, url) = (self.tls.add_to(self.builder)?, clean(&self.url));
        match (self.is_cluster, self.sentinel) {
            _ if url.is_empty() => Err(setting("there is no `url`, `CACHE_URL` or `REDIS_URL`")),
            _ if url == MEMORY => Ok(builder.memory()),
            (true, Some(_)) => Err(setting("`cluster` and `sentinel` exclude each other")),
            (false, None) if split_urls(url).len() > 1 => {
                Err(setting("there are several URLs; set `cluster` or `sentinel`"))
            }
            (false, None) => builder.redis(url),
            #[cfg(feature = "cluster")]
            (true, None) => builder.cluster(split_urls(url)),
            #[cfg(feature = "sentinel")]
            (false, Some(name)) => builder.sentinel(split_urls(url), name),
            #[cfg(not(feature = "cluster"))]
            (true, None) => Err(setting("`cluster` needs the `cluster` feature of cache-runtime")),
            #[cfg(not(feature = "sentinel"))]
            (false, Some(_)) => {
                Err(setting("`sentinel` needs the `sentinel` feature of cache-runtime"))
            }
        }
    }

    fn apply<T>(
        &mut self,
        method: fn(Builder, T) -> Builder,
        value: Result<T, String>,
    ) -> Result<(), String> {
        self.builder = method(self.builder.clone(), value?);
        Ok(())
    }
}

impl Tls {
    #[cfg(feature = "tls")]
    fn add_to(self, mut builder: Builder) -> Result<Builder, Error> {
        if let Some(roots) = self.roots {
            builder = builder.tls_root_certificates(roots);
        }
        if self.accepts_any {
            builder = builder.tls_accept_any_certificate();
        }
        match (self.client, self.key) {
            (Some(certificate), Some(key)) => Ok(builder.tls_client_identity(certificate, key)),
            (None, None) => Ok(builder),
            _ => Err(setting("`tls_client_certificate` and `tls_client_key` go together")),
        }
    }

    #[cfg(not(feature = "tls"))]
    fn add_to(self, builder: Builder) -> Result<Builder, Error> {
        let problem = "the `tls_` settings need the `tls` feature of cache-runtime";
        if self == Self::default() { Ok(builder) } else { Err(setting(problem)) }
    }
}

fn setting(problem: &str) -> Error {
    Error::Setting(problem.into())
}

/// Quotes and line ends survive some `.env` loaders.
fn clean(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

fn flag(text: &str) -> Result<bool, String> {
    match clean(text).to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("must be `true` or `false`".into()),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    // In lower case, since `30M` would be months.
    humantime::parse_duration(&clean(text).to_lowercase())
        .map_err(|_| "must be a duration with a unit, such as `250ms` or `3s`".into())
}

fn share(text: &str) -> Result<f64, String> {
    let share = match clean(text).strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => clean(text).parse(),
    };
    let share = share.ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "must be a share from 0 to 1, such as `0.01` or `1%`".into())
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = clean(text).replace('_', "").parse::<ByteSize>().ok();
    let bytes = bytes.and_then(|bytes| bytes.as_u64().try_into().ok());
    bytes.ok_or_else(|| "must be a size, such as `64 MiB` or `65536`".into())
}

/// PEM itself, or the path of a file that holds it.
fn pem(text: &str) -> Result<Vec<u8>, String> {
    if text.contains("-----BEGIN") {
        return Ok(clean(text).replace("\\n", "\n").into());
    }
    std::fs::read(clean(text)).map_err(|error| format!("is neither PEM nor a file: {error}"))
}

/// URLs are separated by commas or spaces, but so are the options of a connection string, and a
/// password may hold either. Where there is one of those, only a scheme starts another URL.
fn split_urls(text: &str) -> Vec<&str> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let has_only_hosts = !text.contains(['=', '@']);
    let starts_url = |rest: &str| {
        let scheme = rest.split_once(":/").map(|(scheme, _)| scheme.to_lowercase());
        has_only_hosts
            || matches!(scheme.as_deref(), Some("redis" | "rediss" | "valkey" | "valkeys"))
    };
    let (mut urls, mut start) = (Vec::new(), 0);
    for (at, separator) in text.match_indices(is_separator) {
        if starts_url(&text[at + separator.len()..]) {
            urls.push(&text[start..at]);
            start = at;
        }
    }
    urls.push(&text[start..]);
    urls.into_iter()
        .map(|url| url.trim_matches(is_separator))
        .filter(|url| !url.is_empty())
        .collect()
}

/// Leaves out the keys and URLs, which are secret.
impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Config").field("builder", &self.builder).finish_non_exhaustive()
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ConfigVisitor)
    }
}

struct ConfigVisitor;

impl<'de> Visitor<'de> for ConfigVisitor {
    type Value = Config;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a table of cache settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Config, A::Error> {
        let mut config = Config::default();
        while let Some((name, Text(value))) = map.next_entry::<String, _>()? {
            if let Some(value) = value {
                config.set(&name, &value).map_err(de::Error::custom)?;
            }
        }
        Ok(config)
    }

    /// Serde's own error would quote it, and it is likely to be a URL with a password.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Config, E> {
        Err(E::invalid_type(de::Unexpected::Other("a string"), &self))
    }
}

/// A value of any plain type, as the environment would have it. `None` for a null.
struct Text(Option<String>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

struct TextVisitor;

macro_rules! visit_as_text {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Text, E> {
            Ok(Text(Some(value.to_string())))
        }
    )*};
}

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, a number, a boolean or a list of URLs")
    }

    visit_as_text!(
        visit_str(&str),
        visit_bool(bool),
        visit_u64(u64),
        visit_i64(i64),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Text, E> {
        Ok(Text(None))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Text, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<String>().transpose());
        Ok(Text(Some(items.collect::<Result<Vec<_>, _>>()?.join(" "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_urls_is_split_but_a_password_is_not() {
        let cases: [(&str, &[&str]); 5] = [
            ("one:1,two:2, three:3\n", &["one:1", "two:2", "three:3"]),
            (
                "redis://:a,b c@one, rediss://:a,b@two,",
                &["redis://:a,b c@one", "rediss://:a,b@two"],
            ),
            ("one:1,password=a b, ssl=True", &["one:1,password=a b, ssl=True"]),
            ("redis://one?db=0 redis://two?db=0", &["redis://one?db=0", "redis://two?db=0"]),
            ("redis://one", &["redis://one"]),
        ];
        for (text, urls) in cases {
            assert_eq!(split_urls(text), urls);
        }
    }
}
