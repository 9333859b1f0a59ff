//! Listening sockets. The address `[::]` means every address of both families, on any kernel.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// The same as `TcpListener::bind` takes.
const BACKLOG: u32 = 128;

/// Binds a listener and logs its address, which tells the port when 0 was asked for.
///
/// On `[::]`, an IPv4 peer has an address like `::ffff:127.0.0.1`. Call `to_canonical` before comparing it.
pub async fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bound = if address.ip() == Ipv6Addr::UNSPECIFIED {
        bind_everywhere(TcpSocket::new_v6(), address.port()).await
    } else {
        TcpListener::bind(address).await
    };
    let listener = bound.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(purpose, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// `ipv6` is the kernel's answer to the request for an IPv6 socket.
async fn bind_everywhere(ipv6: io::Result<TcpSocket>, port: u16) -> io::Result<TcpListener> {
    let socket = match ipv6 {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
        }
        other => other?,
    };
    // Its default depends on the sysctl net.ipv6.bindv6only.
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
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
    async fn both_families_are_taken_even_where_sockets_start_as_ipv6_only() {
        let socket = TcpSocket::new_v6().unwrap();
        SockRef::from(&socket).set_only_v6(true).unwrap();
        let listener = bind_everywhere(Ok(socket), 0).await.unwrap();
        assert!(is_reached_at(&listener, "127.0.0.1").await);
        assert!(is_reached_at(&listener, "::1").await);
    }

    #[tokio::test]
    async fn only_a_kernel_with_no_ipv6_makes_it_settle_for_ipv4() {
        let listener = bind_everywhere(Err(Errno::AFNOSUPPORT.into()), 0).await.unwrap();
        assert_eq!(listener.local_addr().unwrap().ip(), Ipv4Addr::UNSPECIFIED);
        assert!(is_reached_at(&listener, "127.0.0.1").await);
        assert!(bind_everywhere(Err(Errno::MFILE.into()), 0).await.is_err());
    }
}
