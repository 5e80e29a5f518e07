//! The certificates of a cache, and the ways to reach a server with them.

#[cfg(feature = "tls")]
use std::sync::Arc;

#[cfg(feature = "sentinel")]
use redis::Client;
use redis::ConnectionInfo;
#[cfg(feature = "tls")]
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::Endpoint;
use crate::Error;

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

    pub(crate) fn endpoint(&self, info: ConnectionInfo) -> Result<Endpoint, Error> {
        let tls = match info.addr() {
            redis::ConnectionAddr::TcpTls { insecure: true, .. } => {
                let hint =
                    "`#insecure` is not supported; trust the server with `tls_root_certificates`";
                return Err(Error::Url(hint.into()));
            }
            _ if uses_tls(&info) => Some(self.connector().map_err(unusable)?),
            _ => None,
        };
        Ok(Endpoint { info, tls })
    }

    fn connector(&self) -> Result<tokio_rustls::TlsConnector, Box<dyn std::error::Error>> {
        let chain = |pem| CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
        let mut roots = RootCertStore::empty();
        match &self.roots {
            Some(pem) => chain(pem)?.into_iter().try_for_each(|root| roots.add(root))?,
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        let config = ClientConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match &self.identity {
            Some(identity) => config.with_client_auth_cert(
                chain(&identity.client_cert)?,
                PrivateKeyDer::from_pem_slice(&identity.client_key)?,
            )?,
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }

    #[cfg(feature = "sentinel")]
    pub(super) fn client(&self, info: ConnectionInfo) -> Result<Client, Error> {
        match self.certificates_for(&info) {
            Some(certificates) => Client::build_with_tls(info, certificates).map_err(unusable),
            None => plain_client(info),
        }
    }

    #[cfg(any(feature = "sentinel", feature = "cluster"))]
    pub(super) fn certificates_for(&self, info: &ConnectionInfo) -> Option<redis::TlsCertificates> {
        uses_tls(info).then(|| {
            // The `redis` crate panics unless one is installed.
            provider();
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

    pub(crate) fn endpoint(&self, info: ConnectionInfo) -> Result<Endpoint, Error> {
        Ok(Endpoint { info })
    }

    #[cfg(feature = "sentinel")]
    pub(super) fn client(&self, info: ConnectionInfo) -> Result<Client, Error> {
        plain_client(info)
    }
}

#[cfg(feature = "tls")]
fn uses_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. })
}

/// The program's choice, if it has made one.
#[cfg(feature = "tls")]
fn provider() -> &'static Arc<CryptoProvider> {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    CryptoProvider::get_default().expect("one is installed")
}

#[cfg(feature = "tls")]
fn unusable(error: impl std::fmt::Display) -> Error {
    Error::Setting(format!("the TLS certificates: {error}"))
}

#[cfg(feature = "sentinel")]
fn plain_client(info: ConnectionInfo) -> Result<Client, Error> {
    Client::open(info).map_err(|error| Error::Url(error.to_string()))
}
