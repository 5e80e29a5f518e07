//! From what a user types to an address, without ever repeating the text: it may hold a password.

use redis::io::tcp::TcpSettings;
use redis::{ConnectionInfo, IntoConnectionInfo};
use url::Url;

use crate::Error;

const SCHEMES: [&str; 7] =
    ["redis", "rediss", "redis+unix", "valkey", "valkeys", "valkey+unix", "unix"];
const ESCAPE_HINT: &str = "percent-encode any `/`, `?` or `#` in the password";

pub(crate) fn parse(text: &str) -> Result<ConnectionInfo, Error> {
    let url = parse_url(text).map_err(Error::Url)?;
    let info = url.into_connection_info().map_err(|error| Error::Url(error.to_string()))?;
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

fn parse_url(text: &str) -> Result<Url, String> {
    // Quotes survive some `.env` loaders.
    let text = text.trim().trim_matches(['"', '\'']);
    if text.is_empty() {
        return Err("it is empty; expected one like `redis://127.0.0.1:6379`".into());
    }
    let has_scheme = text.contains(":/");
    let parsed = if has_scheme { Url::parse(text) } else { Url::parse(&format!("redis://{text}")) };
    let url = parsed.map_err(|error| {
        if text.contains('@') { format!("{error}; {ESCAPE_HINT}") } else { error.to_string() }
    })?;
    let after_host = [Some(url.path()), url.query(), url.fragment()];
    if !SCHEMES.contains(&url.scheme()) {
        Err("the scheme must be `redis://`, `rediss://` or `redis+unix://`".into())
    } else if matches!(url.scheme(), "rediss" | "valkeys") && !cfg!(feature = "tls") {
        Err("`rediss://` needs the `tls` feature of cache-runtime".into())
    } else if url.has_host() && after_host.into_iter().flatten().any(|part| part.contains('@')) {
        Err(format!("there is an `@` after the host; {ESCAPE_HINT}"))
    } else {
        Ok(url)
    }
}
