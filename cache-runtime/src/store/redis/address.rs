//! From what a user types to a client, without ever repeating the text: it may hold a password.

use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionInfo, IntoConnectionInfo};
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

/// Certificates for `rediss://`, in PEM.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    #[cfg(feature = "tls")]
    pub(crate) roots: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    pub(crate) identity: Option<redis::ClientTlsConfig>,
}

#[cfg(feature = "tls")]
impl Tls {
    /// Catches certificates that would silently go unused, or fail every connection.
    pub(crate) fn check<'a>(
        &self,
        servers: impl IntoIterator<Item = &'a ConnectionInfo>,
    ) -> Result<(), Error> {
        use rustls::pki_types::pem::PemObject;
        use rustls::pki_types::{CertificateDer, PrivateKeyDer};

        let is_certificate = |pem: &[u8]| CertificateDer::from_pem_slice(pem).is_ok();
        let is_identity = |identity: &redis::ClientTlsConfig| {
            is_certificate(&identity.client_cert)
                && PrivateKeyDer::from_pem_slice(&identity.client_key).is_ok()
        };
        let is_set = self.roots.is_some() || self.identity.is_some();
        let problem = if is_set && !servers.into_iter().any(uses_tls) {
            "TLS certificates are set, but no URL starts with `rediss://`"
        } else if !self.roots.as_deref().is_none_or(is_certificate) {
            "`tls_root_certificates` takes the contents of a PEM file with a certificate"
        } else if !self.identity.as_ref().is_none_or(is_identity) {
            "`tls_client_identity` takes a certificate and an unencrypted key, both in PEM"
        } else {
            return Ok(());
        };
        Err(Error::Setting(problem.into()))
    }

    pub(crate) fn client(&self, info: ConnectionInfo) -> Result<Client, Error> {
        match self.certificates_for(&info) {
            Some(certificates) => Client::build_with_tls(info, certificates)
                .map_err(|error| Error::Setting(format!("the TLS certificates: {error}"))),
            None => plain_client(info),
        }
    }

    pub(super) fn certificates_for(&self, info: &ConnectionInfo) -> Option<redis::TlsCertificates> {
        uses_tls(info).then(|| {
            // rustls panics without a provider. This fails, rightly, if the program chose one.
            _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            redis::TlsCertificates {
                client_tls: self.identity.clone(),
                root_cert: self.roots.clone(),
            }
        })
    }
}

#[cfg(not(feature = "tls"))]
#[expect(
    clippy::unused_self,
    clippy::unnecessary_wraps,
    reason = "the same methods as with the feature"
)]
impl Tls {
    pub(crate) fn check<'a>(
        &self,
        _: impl IntoIterator<Item = &'a ConnectionInfo>,
    ) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) fn client(&self, info: ConnectionInfo) -> Result<Client, Error> {
        plain_client(info)
    }
}

#[cfg(feature = "tls")]
fn uses_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. })
}

fn plain_client(info: ConnectionInfo) -> Result<Client, Error> {
    Client::open(info).map_err(|error| Error::Url(error.to_string()))
}
