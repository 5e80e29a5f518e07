//! The certificates of a cache, for the servers whose URLs ask for TLS.

use redis::ConnectionInfo;
#[cfg(feature = "tls")]
use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::base::error::Error;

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

    /// Adds the certificates to a server's address.
    pub(crate) fn apply(&self, server: ConnectionInfo) -> Result<ConnectionInfo, Error> {
        if let redis::ConnectionAddr::TcpTls { insecure: true, .. } = server.addr() {
            let hint =
                "`#insecure` is not supported; trust the server with `tls_root_certificates`";
            return Err(Error::Url(hint.into()));
        }
        let Some(certificates) = self.certificates_for(&server) else { return Ok(server) };
        let client = redis::Client::build_with_tls(server, certificates)
            .map_err(|error| Error::Setting(format!("the TLS certificates: {error}")))?;
        Ok(client.get_connection_info().clone())
    }

    pub(super) fn certificates_for(&self, info: &ConnectionInfo) -> Option<redis::TlsCertificates> {
        uses_tls(info).then(|| {
            // The `redis` crate can only use the process-wide provider. If there is none, rustls
            // installs one at the first connection, or panics if the build has two to choose from.
            // This leaves the program's own choice in place.
            _ = aws_lc_rs::default_provider().install_default();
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

    pub(crate) fn apply(&self, server: ConnectionInfo) -> Result<ConnectionInfo, Error> {
        Ok(server)
    }
}

#[cfg(feature = "tls")]
fn uses_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. })
}
