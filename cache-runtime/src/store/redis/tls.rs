//! TLS, for the servers whose URLs ask for it.

use std::io;
use std::sync::Arc;

use redis::{ConnectionAddr, ConnectionInfo};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::base::error::Error;

/// The builder's settings. Certificates and keys are in PEM.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub(crate) roots: Option<Vec<u8>>,
    /// A certificate and its key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) accepts_any_certificate: bool,
}

impl Tls {
    pub(super) fn check<'a>(
        &self,
        mut servers: impl Iterator<Item = &'a ConnectionInfo>,
    ) -> Result<(), Error> {
        let is_set =
            self.roots.is_some() || self.identity.is_some() || self.accepts_any_certificate;
        if is_set && !servers.any(|server| matches!(server.addr(), ConnectionAddr::TcpTls { .. })) {
            return Err(setting("TLS is configured, but no URL starts with `rediss://`"));
        }
        Ok(())
    }

    /// `None` unless the URL asks for TLS.
    pub(super) fn client(&self, url: &ConnectionAddr) -> Result<Option<TlsClient>, Error> {
        let ConnectionAddr::TcpTls { host, insecure, .. } = url else { return Ok(None) };
        // The program's own choice if it has made one. None is installed for it.
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
        let verifier = Verifier {
            chain: match (*insecure || self.accepts_any_certificate, &self.roots) {
                (false, roots) => Some(chain_verifier(roots.as_deref(), provider.clone())?),
                (true, None) => None,
                (true, Some(_)) => {
                    let problem =
                        "`tls_root_certificates` is set, but so is accepting any certificate";
                    return Err(setting(problem));
                }
            },
            algorithms: provider.signature_verification_algorithms,
            address: None,
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Setting(format!("the process's rustls provider: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let config = match &self.identity {
            None => config.with_no_client_auth(),
            Some((certificate, key)) => certificates(certificate)
                .zip(PrivateKeyDer::from_pem_slice(key).ok())
                .and_then(|(chain, key)| config.with_client_auth_cert(chain, key).ok())
                .ok_or_else(|| {
                    setting("`tls_client_identity` takes a certificate and its unencrypted key, both in PEM")
                })?,
        };
        let url_host = ServerName::try_from(host.clone()).ok();
        let url_name = url_host.filter(|host| matches!(host, ServerName::DnsName(_)));
        Ok(Some(TlsClient { config: Arc::new(config), verifier, url_name }))
    }
}

fn chain_verifier(
    pem: Option<&[u8]>,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<WebPkiServerVerifier>, Error> {
    let (trusted, problem) = match pem {
        Some(pem) => (
            certificates(pem).unwrap_or_default(),
            "`tls_root_certificates` takes the contents of a PEM file with a certificate",
        ),
        None => (
            rustls_native_certs::load_native_certs().certs,
            "the system has no root certificates; install them, or set `tls_root_certificates`",
        ),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider);
    verifier.build().map_err(|_| setting(problem))
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    certificates.ok().filter(|certificates| !certificates.is_empty())
}

fn setting(problem: &str) -> Error {
    Error::Setting(problem.into())
}

#[derive(Clone)]
pub(super) struct TlsClient {
    config: Arc<ClientConfig>,
    verifier: Verifier,
    /// The host in the URL, unless that is an IP address.
    url_name: Option<ServerName<'static>>,
}

impl TlsClient {
    /// A server that is announced by its IP address may have a certificate for that address, or for
    /// the name that the user asked for.
    pub(super) async fn handshake(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut config = self.config.clone();
        let name = match (&host, &self.url_name) {
            (ServerName::IpAddress(_), Some(url_name)) => {
                let verifier = Verifier { address: Some(host), ..self.verifier.clone() };
                Arc::make_mut(&mut config).dangerous().set_certificate_verifier(Arc::new(verifier));
                url_name.clone()
            }
            _ => host,
        };
        TlsConnector::from(config).connect(name, socket).await
    }
}

#[derive(Clone, Debug)]
struct Verifier {
    /// Without it, any certificate is accepted.
    chain: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    /// What the certificate may be for in place of the name.
    address: Option<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let verify = |name: &ServerName<'_>| {
            chain.verify_server_cert(certificate, intermediates, name, ocsp, now)
        };
        verify(name)
            .or_else(|error| self.address.as_ref().and_then(|at| verify(at).ok()).ok_or(error))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
