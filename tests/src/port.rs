//! Loopback ports that stay ours while no server listens on them.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports that the kernel hands to outgoing connections, even with the 10,000 that a
/// cluster node adds for its bus.
const CANDIDATES: Range<u16> = 10_000..20_000;

/// A free TCP port that no other test, in any process, takes until this is dropped.
pub struct Port {
    pub number: u16,
    /// Tests agree that whoever has the UDP port owns the TCP port of the same number.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        CANDIDATES
            .map(|_| rand::random_range(CANDIDATES))
            .find_map(Self::claim)
            .expect("no free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, number);
        let claim = UdpSocket::bind(address).ok()?;
        TcpListener::bind(address).ok()?;
        Some(Self { number, _claim: claim })
    }
}
