//! A private certificate authority.

use std::fs;

use cache_runtime::Builder;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::Server;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// The files that servers read.
    directory: TempDir,
}

impl Authority {
    pub fn generate() -> Self {
        Self::for_servers_at("127.0.0.1")
    }

    /// An authority whose servers have a certificate for `host` alone.
    pub fn for_servers_at(host: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = &mut parameters.distinguished_name;
        name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap());
        let authority = Self { issuer: issuer.unwrap(), directory: TempDir::new().unwrap() };
        let (certificate, key) = authority.issue_for(host);
        let root = authority.root();
        for (file, pem) in [("ca-cert", root), ("cert", certificate), ("key", key)] {
            fs::write(authority.directory.path().join(file), pem).unwrap();
        }
        authority
    }

    /// The authority's own certificate, in PEM.
    pub fn root(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate for 127.0.0.1 and its key, in PEM.
    pub fn issue(&self) -> (String, String) {
        self.issue_for("127.0.0.1")
    }

    fn issue_for(&self, host: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let parameters = CertificateParams::new([host.to_owned()]).unwrap();
        let certificate = parameters.signed_by(&key, &self.issuer).unwrap();
        (certificate.pem(), key.serialize_pem())
    }

    /// Makes a cache trust this authority and present one of its certificates.
    pub fn admit(&self, builder: Builder) -> Builder {
        let (certificate, key) = self.issue();
        builder.tls_root_certificates(self.root()).tls_client_identity(certificate, key)
    }

    /// Starts a server that speaks only TLS, to clients with certificates.
    pub fn server(&self, more: &[&str]) -> Server {
        self.launch(|arguments| Server::with_arguments(&[arguments, more].concat()))
    }

    /// Calls `start` with the arguments that turn TLS on.
    pub fn launch<T>(&self, start: impl FnOnce(&[&str]) -> T) -> T {
        let path = |file| format!("{}/{file}", self.directory.path().display());
        let arguments = [
            ["--port", "0"],
            ["--tls-port", "{port}"],
            ["--tls-replication", "yes"],
            ["--tls-cluster", "yes"],
            ["--tls-ca-cert-file", &path("ca-cert")],
            ["--tls-cert-file", &path("cert")],
            ["--tls-key-file", &path("key")],
        ];
        start(arguments.as_flattened())
    }
}
