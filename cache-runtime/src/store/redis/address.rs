//! From what a user types to an address. Every part is obeyed or refused by name, and no error
//! repeats the text: it may hold a password.
//!
//! The text is a URL, or a connection string as Azure shows it: `host:6380,password=..,ssl=True`.

use std::borrow::Cow;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};
use url::{Url, form_urlencoded};

use crate::base::error::Error;

const ESCAPE_HINT: &str = "percent-encode any `/`, `?` or `#` in the password";

/// The port of a connection string that asks for TLS and names none.
const AZURE_TLS_PORT: u16 = 6380;

pub(crate) fn parse(text: &str) -> Result<ConnectionInfo, Error> {
    parse_text(text).map_err(Error::Url)
}

fn parse_text(text: &str) -> Result<ConnectionInfo, String> {
    // Quotes survive some `.env` loaders.
    let text = text.trim().trim_matches(['"', '\'']);
    if text.is_empty() {
        return Err("it is empty; expected one like `redis://127.0.0.1:6379`".into());
    }
    let (address, listed) = split_connection_string(text);
    let mut url = parse_url(address)?;

    let mut options = Options::default();
    // A `+` is a space only in forms, and is common in generated passwords.
    let query = url.query().unwrap_or_default().replace('+', "%2B");
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        options.add(&name, value)?;
    }
    for option in listed.split(',').filter(|option| !option.trim().is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        options.add(name.trim(), value.trim().into())?;
    }
    url.set_query(None);
    if !listed.is_empty() && options.tls == Some(true) && url.port().is_none() {
        _ = url.set_port(Some(AZURE_TLS_PORT));
    }
    options.apply(&url)
}

/// Splits off the options that follow a comma. One in the password of a URL starts none.
fn split_connection_string(text: &str) -> (&str, &str) {
    let starts_options = |&(at, _): &(usize, &str)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let Some((name, _)) = after.split_once('=') else { return false };
        let is_option = !after.contains('@') || Setting::named(name.trim()).is_some();
        is_option && !before.contains('?') && !name.contains([',', '?'])
    };
    let comma = text.match_indices(',').find(starts_options);
    comma.map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
}

fn parse_url(text: &str) -> Result<Url, String> {
    let has_scheme = text.split(['?', '@']).next().is_some_and(|start| start.contains(":/"));
    let scheme = match text {
        _ if has_scheme => "",
        _ if text.starts_with('/') => "redis+unix://",
        _ => "redis://",
    };
    let host = text.split('?').next().and_then(|address| address.rsplit('@').next());
    if host.is_some_and(|host| host.contains(',') && !host.contains('=')) {
        return Err("it lists several hosts; give `cluster` or `sentinel` one URL for each".into());
    }
    let url = Url::parse(&format!("{scheme}{text}")).map_err(|error| match error {
        url::ParseError::RelativeUrlWithoutBase => "there is text before the scheme".into(),
        _ if text.contains('@') => format!("{error}; {ESCAPE_HINT}"),
        _ => error.to_string(),
    })?;

    let is_socket = match url.scheme() {
        "redis" | "rediss" | "valkey" | "valkeys" => false,
        "redis+unix" | "valkey+unix" | "unix" => true,
        _ => return Err("the scheme must be `redis://`, `rediss://` or `redis+unix://`".into()),
    };
    // Before the first `=`, a query holds no password of its own.
    let first_name = url.query().and_then(|query| query.split('=').next());
    let after_host = [Some(url.path()), first_name, url.fragment()];
    let is_stray = |c: char| !(c.is_alphanumeric() || "-._:[]".contains(c));
    if url.has_host() && after_host.into_iter().flatten().any(|part| part.contains('@')) {
        Err(format!("there is an `@` after the host; {ESCAPE_HINT}"))
    } else if is_socket
        && (url.host_str().is_some_and(|host| host != "localhost") || url.port().is_some())
    {
        Err("a socket has no host or port; write `redis+unix:///path`, with three slashes".into())
    } else if url.host_str().is_some_and(|host| host.contains(is_stray)) {
        Err("the host is not a name or an address; options follow a `?` or a `,`".into())
    } else {
        Ok(url)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Setting {
    Database,
    User,
    Password,
    Tls,
    Protocol,
    AbortConnect,
    CertificateCheck,
}

impl Setting {
    /// By the names that the common clients use.
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "db" | "database" | "defaultdatabase" => Self::Database,
            "user" | "username" => Self::User,
            "pass" | "password" => Self::Password,
            "ssl" | "tls" => Self::Tls,
            "protocol" => Self::Protocol,
            "abortconnect" => Self::AbortConnect,
            "ssl_cert_reqs" => Self::CertificateCheck,
            _ => return None,
        })
    }
}

/// What the options after a `?` or a `,` ask for.
#[derive(Default)]
struct Options {
    database: Option<u32>,
    user: Option<String>,
    password: Option<String>,
    tls: Option<bool>,
    checks_certificate: Option<bool>,
    protocol: ProtocolVersion,
    previous: Option<Setting>,
}

impl Options {
    fn add(&mut self, name: &str, value: Cow<str>) -> Result<(), String> {
        let setting = Setting::named(name).ok_or_else(|| self.unknown(name, &value))?;
        self.previous = Some(setting);
        let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(&value));
        let flag = || match (is(&["true", "1", "yes", "on"]), is(&["false", "0", "no", "off"])) {
            (false, false) => Err(format!("`{name}` must be `true` or `false`")),
            (is_on, _) => Ok(is_on),
        };
        let refuse = |reason| Err(format!("`{name}` cannot be obeyed: {reason}"));
        match setting {
            Setting::Database => agree(&mut self.database, database(&value)?, "database"),
            Setting::User | Setting::Password if value.is_empty() => Ok(()),
            Setting::User => agree(&mut self.user, value.into_owned(), "user"),
            Setting::Password => agree(&mut self.password, value.into_owned(), "password"),
            Setting::Tls => agree(&mut self.tls, flag()?, "`ssl` setting"),
            Setting::Protocol if is(&["3", "resp3"]) => {
                self.protocol = ProtocolVersion::RESP3;
                Ok(())
            }
            Setting::Protocol => refuse("the cache speaks RESP3 wherever the server does"),
            Setting::AbortConnect if !flag()? => Ok(()),
            Setting::AbortConnect => refuse("to wait for the connection, call `cache.ready()`"),
            Setting::CertificateCheck
                if is(&["required", "cert_required", "none", "cert_none"]) =>
            {
                let checks = !is(&["none", "cert_none"]);
                agree(&mut self.checks_certificate, checks, "certificate check")?;
                agree(&mut self.tls, true, "`ssl` setting")
            }
            Setting::CertificateCheck => refuse("it must be `required` or `none`"),
        }
    }

    fn unknown(&self, name: &str, value: &str) -> String {
        // A password with a separator in it ends early, and its rest reads as an option.
        let follows_password = self.previous == Some(Setting::Password);
        let is_word = name.chars().all(|c| c.is_ascii_alphabetic() || "_-.".contains(c));
        let may_be_secret =
            value.contains('@') || value.trim_matches('=').is_empty() && follows_password;
        if !is_word || may_be_secret {
            "an option is not known, or is the rest of a password; use a URL, and percent-encode \
             any `&`, `,`, `?` or `#` in the password"
                .into()
        } else if name.to_ascii_lowercase().contains("timeout") {
            format!(
                "the option `{name}` is not supported; remove it, and set the builder's `timeout`"
            )
        } else {
            format!(
                "the option `{name}` is not supported; there are `db`, `ssl`, `user` and `password`"
            )
        }
    }

    /// Adds the options to what the rest of the URL says.
    fn apply(mut self, url: &Url) -> Result<ConnectionInfo, String> {
        let is_socket = url.scheme().ends_with("unix");
        if matches!(url.scheme(), "rediss" | "valkeys") {
            agree(&mut self.tls, true, "`ssl` setting, counting `rediss://`")?;
        }
        let uses_tls = self.tls == Some(true);
        if uses_tls && !cfg!(feature = "tls") {
            return Err("`rediss://` and `ssl=true` need the `tls` feature of cache-runtime".into());
        }
        if uses_tls && url.fragment() == Some("insecure") {
            agree(&mut self.checks_certificate, false, "certificate check")?;
        } else if url.fragment().is_some_and(|fragment| !fragment.is_empty()) {
            return Err(format!("the part after `#` has no meaning here; {ESCAPE_HINT}"));
        }
        let path = url.path().trim_matches('/');
        if !is_socket && !path.is_empty() {
            agree(&mut self.database, database(path)?, "database")?;
        }
        if !url.username().is_empty() {
            agree(&mut self.user, decode(url.username())?, "user")?;
        }
        if let Some(password) = url.password() {
            agree(&mut self.password, decode(password)?, "password")?;
        }

        // The client is built without TLS, and would refuse such a scheme.
        let mut plain = url.clone();
        if !is_socket {
            _ = plain.set_scheme("redis");
        }
        let mut info = plain.into_connection_info().map_err(|error| error.to_string())?;
        match info.addr().clone() {
            ConnectionAddr::Tcp(host, port) if uses_tls => {
                let (insecure, tls_params) = (self.checks_certificate == Some(false), None);
                info = info.set_addr(ConnectionAddr::TcpTls { host, port, insecure, tls_params });
            }
            ConnectionAddr::Unix(_) if uses_tls => {
                return Err("`ssl` cannot be obeyed on a Unix socket".into());
            }
            _ => {}
        }
        let settings = info.redis_settings().clone().set_protocol(self.protocol);
        let settings = settings.set_db(self.database.unwrap_or(0).into());
        let settings = match (self.user.as_deref(), self.password) {
            (Some(user), Some(password)) => settings.set_username(user).set_password(password),
            (None, Some(password)) => settings.set_password(password),
            (None | Some("default"), None) => settings,
            // Without a password, the client would log in as `default`.
            (Some(_), None) => {
                let forms = "write `user:password@host`, or `:password@host`";
                return Err(format!("there is a user but no password; {forms}"));
            }
        };
        Ok(info.set_redis_settings(settings))
    }
}

/// Sets a value that may be given more than once, but only alike.
fn agree<T: PartialEq>(known: &mut Option<T>, value: T, what: &str) -> Result<(), String> {
    if known.as_ref().is_some_and(|known| *known != value) {
        return Err(format!("it has more than one {what}, and they differ"));
    }
    *known = Some(value);
    Ok(())
}

fn database(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "the database (`/0` or `db=0`) must be a number from 0".into())
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map(Cow::into_owned).map_err(|_| "write a `%` in the user or password as `%25`".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parts in the order of a URL, with nothing encoded.
    fn parts(text: &str) -> String {
        let info = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let (address, login) = (info.addr(), info.redis_settings());
        let transport = match address {
            ConnectionAddr::TcpTls { insecure: false, .. } => "tls",
            ConnectionAddr::TcpTls { insecure: true, .. } => "unchecked",
            _ => "plain",
        };
        let (user, password) = (login.username().unwrap_or("-"), login.password().unwrap_or("-"));
        format!("{transport} {user} {password} {address} {}", login.db())
    }

    #[test]
    fn every_part_is_obeyed() {
        let cases = [
            (" 'host' ", "plain - - host:6379 0"),
            ("REDIS://app:p%40ss@host:7000/2/", "plain app p@ss host:7000 2"),
            ("redis://:a,b=c@[::1]", "plain - a,b=c ::1:6379 0"),
            ("redis://default:@host?protocol=resp3&ssl=false", "plain default - host:6379 0"),
            ("redis://host?db=3", "plain - - host:6379 3"),
            ("redis://host/3?DB=3&", "plain - - host:6379 3"),
            ("host?username=app&password=a+b/c,d@e%26=", "plain app a+b/c,d@e&= host:6379 0"),
            ("host:7000, password=a@b:/%41=, defaultDatabase=4,", "plain - a@b:/%41= host:7000 4"),
            ("redis+unix:///run/redis.sock?db=1&user=a&pass=b", "plain a b /run/redis.sock 1"),
            ("/run/redis.sock", "plain - - /run/redis.sock 0"),
        ];
        for (text, expected) in cases {
            assert_eq!(parts(text), expected);
        }
    }

    #[test]
    fn tls_is_used_or_refused_however_it_is_asked_for() {
        let cases = [
            ("rediss://:pw@host?ssl_cert_reqs=required", "tls - pw host:6379 0"),
            ("redis://:pw@host?ssl=true", "tls - pw host:6379 0"),
            ("redis://:pw@host?ssl_cert_reqs=CERT_NONE", "unchecked - pw host:6379 0"),
            ("rediss://:pw@host/#insecure", "unchecked - pw host:6379 0"),
            ("valkey://:pw@host/1?TLS=1", "tls - pw host:6379 1"),
            ("host:6380,password=p+/w=,ssl=True,abortConnect=False", "tls - p+/w= host:6380 0"),
            ("redis://host,ssl=True,password=pw", "tls - pw host:6380 0"),
        ];
        for (text, expected) in cases {
            if cfg!(feature = "tls") {
                assert_eq!(parts(text), expected);
            } else {
                assert!(parse(text).unwrap_err().to_string().contains("`tls` feature"));
            }
        }
    }

    #[test]
    fn the_rest_is_refused_by_name_and_without_the_password() {
        let cases = [
            ("redis://:hunter@host?pool_size=5", "`pool_size`"),
            ("host,password=hunter,connectTimeout=5000", "`connectTimeout`"),
            ("host,password=hunter,abortConnect=true", "`abortConnect`"),
            ("rediss://:hunter@host?ssl_cert_reqs=optional", "`ssl_cert_reqs`"),
            ("redis://:hunter@host?protocol=2", "`protocol`"),
            ("redis://host?ssl=hunter", "`ssl` must be"),
            ("redis://:hunter@host?ssl", "`ssl` must be"),
            ("rediss://:hunter@host?ssl=false", "more than one `ssl`"),
            ("redis://:hunter@host/1?db=2", "more than one database"),
            ("redis://:hunter@host?password=hunter2", "more than one password"),
            ("redis://host/-1", "database"),
            ("redis://host?db=hunter", "database"),
            ("redis://hunter@host", "no password"),
            ("redis://:hunter%ff@host", "`%25`"),
            ("redis://host?password=a#hunter", "after `#`"),
            ("redis://host?password=a&hunter", "rest of a password"),
            ("redis://host:1?hunter=x@host", "rest of a password"),
            ("host,password=a,hunter==", "rest of a password"),
            ("host;password=hunter;ssl=true", "the host"),
            ("redis://:hunter@one:6379,two:6379", "several hosts"),
            ("one:6380,two:6380,password=hunter", "several hosts"),
            ("redis-cli --tls -u redis://:hunter@host", "before the scheme"),
            ("unix://run/redis.sock", "three slashes"),
            ("unix:///run/redis.sock?pass=hunter&ssl=true", "ssl"),
        ];
        for (text, cause) in cases {
            let error = parse(text).expect_err(text).to_string();
            assert!(error.contains(cause) && !error.contains("hunter"), "{text}: {error}");
        }
    }
}
