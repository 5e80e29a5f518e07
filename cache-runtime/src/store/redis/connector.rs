//! Opens a connection to a server: the socket, TLS and the login.
//!
//! The `redis` crate could open the socket itself, but its TLS installs a process-wide provider
//! and can check a certificate only against the address that it dials.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use futures_util::stream::BoxStream;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, BasicAuth, Cmd, ConnectionAddr, ConnectionInfo, Pipeline, RedisFuture,
    RedisResult, StreamingCredentialsProvider, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_util::task::AbortOnDropHandle;

#[cfg(feature = "tls")]
use super::tls::{Tls, TlsClient};
use crate::base::error::Error;

/// What the builder says about connecting, beside the URLs.
#[derive(Clone, Default)]
pub(crate) struct Security {
    #[cfg(feature = "tls")]
    pub(crate) tls: Tls,
    pub(crate) credentials: Option<Arc<dyn StreamingCredentialsProvider>>,
}

impl Security {
    /// Catches settings that would silently go unused. `servers` are those that hold the entries.
    pub(crate) fn check(
        &self,
        servers: &[ConnectionInfo],
        sentinels: &[ConnectionInfo],
    ) -> Result<(), Error> {
        let has_password = |server: &ConnectionInfo| server.redis_settings().password().is_some();
        if self.credentials.is_some() && servers.iter().any(has_password) {
            let problem = "`credentials` is set, and the URL has a password too; remove one";
            return Err(Error::Setting(problem.into()));
        }
        #[cfg(feature = "tls")]
        self.tls.check(servers.iter().chain(sentinels))?;
        #[cfg(not(feature = "tls"))]
        let _ = sentinels;
        Ok(())
    }

    /// The way to reach the server at `url`, and the servers that it or its Sentinels name.
    #[cfg_attr(
        not(feature = "tls"),
        expect(unused_variables, clippy::unnecessary_wraps, reason = "only TLS reads the URL")
    )]
    pub(crate) fn connector(&self, url: &ConnectionInfo) -> Result<Connector, Error> {
        Ok(Connector {
            #[cfg(feature = "tls")]
            tls: self.tls.client(url.addr())?,
            credentials: self.credentials.clone(),
        })
    }
}

#[derive(Clone)]
pub(crate) struct Connector {
    #[cfg(feature = "tls")]
    tls: Option<TlsClient>,
    credentials: Option<Arc<dyn StreamingCredentialsProvider>>,
}

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Connector {
    /// It has no timeout of its own. Whether it uses TLS does not depend on `server`.
    pub(super) async fn connect(
        &self,
        server: &ConnectionInfo,
        mut config: AsyncConnectionConfig,
    ) -> RedisResult<Multiplexed> {
        if let Some(provider) = &self.credentials {
            config = config.set_credentials_provider(SharedProvider(provider.clone()));
        }
        let socket = self.socket(server.addr()).await?;
        let (connection, driver) =
            MultiplexedConnection::new_with_config(server.redis_settings(), socket, config).await?;
        let driver = Arc::new(AbortOnDropHandle::new(tokio::spawn(driver)));
        Ok(Multiplexed { connection, _driver: driver })
    }

    pub(super) async fn socket(&self, address: &ConnectionAddr) -> io::Result<Box<dyn Socket>> {
        match address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                let socket = tcp(host, *port).await?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.handshake(host, socket).await?));
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Tries all of a name's addresses at once, since one that is unreachable may only stay silent.
async fn tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = lookup_host((host, port)).await?;
    let attempts: Vec<_> = addresses.map(|address| TcpStream::connect(address).boxed()).collect();
    if attempts.is_empty() {
        return Err(io::ErrorKind::AddrNotAvailable.into());
    }
    let (socket, _) = select_ok(attempts).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

struct SharedProvider(Arc<dyn StreamingCredentialsProvider>);

impl StreamingCredentialsProvider for SharedProvider {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        self.0.subscribe()
    }
}

/// A connection whose socket is closed when its last clone is dropped, even if replies are owed.
#[derive(Clone)]
pub(super) struct Multiplexed {
    connection: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Deref for Multiplexed {
    type Target = MultiplexedConnection;

    fn deref(&self) -> &MultiplexedConnection {
        &self.connection
    }
}

impl DerefMut for Multiplexed {
    fn deref_mut(&mut self) -> &mut MultiplexedConnection {
        &mut self.connection
    }
}

impl ConnectionLike for Multiplexed {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.connection.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.connection.req_packed_commands(commands, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}
