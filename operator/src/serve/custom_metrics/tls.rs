//! The API's listener. Any client certificate, or none, passes the handshake, so that a wrong one can be told 401.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};

use super::api::Server;
use super::authenticate::FrontProxy;

/// Each API server holds a few. A connection past it is closed at once.
const MAX_CONNECTIONS: usize = 1024;
/// For the handshake, and for all that a stranger does after it, so that strangers cannot keep the places.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(5);
const PING_PERIOD: Duration = Duration::from_secs(60);

pub struct Credentials {
    acceptor: TlsAcceptor,
    front_proxy: FrontProxy,
}

impl Credentials {
    /// The chain and key are in PEM.
    pub fn new(chain: &[u8], key: &[u8], front_proxy: FrontProxy) -> anyhow::Result<Self> {
        let provider = aws_lc_rs::default_provider();
        let verifier = KeyHolder(provider.signature_verification_algorithms);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(signing_key(chain, key)?)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { acceptor: Arc::new(config).into(), front_proxy })
    }
}

pub fn signing_key(chain: &[u8], key: &[u8]) -> anyhow::Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().context("tls.crt is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).context("tls.key is not a PEM key")?;
    CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).context("tls.crt and tls.key are no pair")
}

pub async fn serve(mut listener: TcpListener, credentials: watch::Receiver<Arc<Credentials>>, server: Server) {
    let (room, server) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(server));
    loop {
        let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
        let (credentials, server) = (credentials.clone(), server.clone());
        if let Ok(place) = room.clone().try_acquire_owned() {
            tokio::spawn(async move {
                if let Err(error) = serve_connection(socket, credentials, server).await {
                    tracing::debug!("a connection to the custom metrics API failed: {error:#}");
                }
                drop(place);
            });
        }
    }
}

async fn serve_connection(
    socket: TcpStream,
    credentials: watch::Receiver<Arc<Credentials>>,
    server: Arc<Server>,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let first = credentials.borrow().clone();
    let stream = timeout(STRANGER_TIMEOUT, first.acceptor.accept(socket)).await??;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    let patience = if first.front_proxy.is_trusted(&chain, UnixTime::now()) { Duration::MAX } else { STRANGER_TIMEOUT };
    let service = service_fn(move |request: hyper::Request<_>| {
        // Checked for each request, because a connection outlives certificates and CAs.
        let user = credentials.borrow().front_proxy.user(&chain, request.headers(), UnixTime::now());
        let server = server.clone();
        async move { anyhow::Ok(server.answer(user, request.method(), request.uri()).await) }
    });
    let mut http = Builder::new(TokioExecutor::new());
    http.http2().timer(TokioTimer::new()).keep_alive_interval(PING_PERIOD);
    timeout(patience, http.serve_connection(TokioIo::new(stream), service)).await?.map_err(anyhow::Error::from_boxed)
}

/// Checks only that a client holds the key of the certificate that it shows. [`FrontProxy`] checks the certificate.
#[derive(Debug)]
struct KeyHolder(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
