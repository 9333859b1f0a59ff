//! Listening sockets. The address `[::]` means every address of both families, on any kernel.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// Linux's default ceiling. The kernel drops a burst beyond it, and those clients try again only after 1, 3 and 7 s.
const BACKLOG: u32 = 4096;

/// Binds a listener and logs its address, which tells the port when 0 was asked for.
///
/// On `[::]`, an IPv4 peer has an address like `::ffff:127.0.0.1`. Call `to_canonical` before comparing it.
pub async fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = if address.ip() == Ipv6Addr::UNSPECIFIED {
        bind_everywhere(TcpSocket::new_v6(), address.port())
    } else {
        bind_one(address)
    };
    let listener = bound.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(purpose, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// `ipv6` is the kernel's answer to the request for an IPv6 socket.
fn bind_everywhere(ipv6: io::Result<TcpSocket>, port: u16) -> io::Result<TcpListener> {
    let socket = match ipv6 {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return bind_one((Ipv4Addr::UNSPECIFIED, port).into());
        }
        other => other?,
    };
    // Its default depends on the sysctl net.ipv6.bindv6only.
    SockRef::from(&socket).set_only_v6(false)?;
    bind(socket, (Ipv6Addr::UNSPECIFIED, port).into())
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    bind(socket, address)
}

fn bind(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpStream;

    use super::*;

    async fn is_reached_at(listener: &TcpListener, host: &str) -> bool {
        TcpStream::connect((host, listener.local_addr().unwrap().port())).await.is_ok()
    }

    #[tokio::test]
    async fn a_burst_of_connections_is_held_until_it_is_accepted() {
        for address in ["127.0.0.1:0", "[::]:0"] {
            let listener = listen("test", address.parse().unwrap()).await.unwrap();
            let address = (Ipv4Addr::LOCALHOST, listener.local_addr().unwrap().port()).into();
            for _ in 0..600 {
                std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_secs(20)).unwrap();
            }
        }
    }

    #[tokio::test]
    async fn both_families_are_taken_even_where_sockets_start_as_ipv6_only() {
        let socket = TcpSocket::new_v6().unwrap();
        SockRef::from(&socket).set_only_v6(true).unwrap();
        let listener = bind_everywhere(Ok(socket), 0).unwrap();
        assert!(is_reached_at(&listener, "127.0.0.1").await);
        assert!(is_reached_at(&listener, "::1").await);
    }

    #[tokio::test]
    async fn only_a_kernel_with_no_ipv6_makes_it_settle_for_ipv4() {
        let listener = bind_everywhere(Err(Errno::AFNOSUPPORT.into()), 0).unwrap();
        assert_eq!(listener.local_addr().unwrap().ip(), Ipv4Addr::UNSPECIFIED);
        assert!(is_reached_at(&listener, "127.0.0.1").await);
        assert!(bind_everywhere(Err(Errno::MFILE.into()), 0).is_err());
    }
}
