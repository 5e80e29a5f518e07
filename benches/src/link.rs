//! A link to Redis that takes a set time. The tests' proxy rounds its delays to tokio's millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Forwards a loopback port to another, and holds back what the server sends. It lasts as long as
/// the scenario's process.
pub struct Link {
    pub port: u16,
}

impl Link {
    pub fn to(server: u16, round_trip: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // A failure closes the client's connection, which the client reports.
                _ = relay(client, server, round_trip);
            }
        });
        Ok(Self { port })
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

fn relay(mut client: TcpStream, server: u16, delay: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, from_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        read_chunks(from_client, |chunk| server.write_all(chunk).is_ok());
        server.shutdown(Shutdown::Both)
    });
    // Reading is apart from writing, so that the delays of successive replies overlap.
    let (queue, queued) = mpsc::channel();
    thread::spawn(move || {
        read_chunks(from_server, |chunk| queue.send((Instant::now(), chunk.to_vec())).is_ok());
    });
    thread::spawn(move || {
        for (arrived, chunk) in queued {
            thread::sleep(delay.saturating_sub(arrived.elapsed()));
            client.write_all(&chunk)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(())
}

fn read_chunks(mut from: TcpStream, mut passed_on: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && passed_on(&buffer[..length])
    {}
}
