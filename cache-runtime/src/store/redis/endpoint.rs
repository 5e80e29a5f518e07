//! One server, and the socket to it. The `redis` crate would spawn a task for a socket that it
//! opened, where a [`Pump`](super::pump::Pump) needs the future.

use std::io;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use redis::aio::AsyncStream;
use redis::{ConnectionAddr, ConnectionInfo};
use tokio::net::{TcpStream, lookup_host};

pub(super) type Socket = Box<dyn AsyncStream + Send + Unpin>;

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(super) info: ConnectionInfo,
    /// Present if the address asks for TLS.
    #[cfg(feature = "tls")]
    pub(super) tls: Option<tokio_rustls::TlsConnector>,
}

impl Endpoint {
    pub(super) async fn dial(&self) -> io::Result<Socket> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, port) => Ok(Box::new(tcp(host, *port).await?)),
            #[cfg(feature = "tls")]
            ConnectionAddr::TcpTls { host, port, .. } if let Some(tls) = &self.tls => {
                let name = host.clone().try_into().map_err(io::Error::other)?;
                Ok(Box::new(tls.connect(name, tcp(host, *port).await?).await?))
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Tries all of the host's addresses at once, as one of them may swallow packets.
async fn tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = lookup_host((host, port)).await?;
    let attempts: Vec<_> = addresses.map(|address| TcpStream::connect(address).boxed()).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    let (socket, _) = select_ok(attempts).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}
