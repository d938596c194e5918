//! TLS to a server that is dialled at one address and known by another name.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// Accepts only a certificate for `name` from one of `authorities`, in PEM.
///
/// An override of name resolution cannot do this: where `name` is itself an address, that address would be dialled.
pub fn expecting(name: &str, authorities: &[u8]) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(authorities) {
        roots.add(certificate?)?;
    }
    let name = ServerName::try_from(name).with_context(|| format!("use {name:?} as a server's name"))?.to_owned();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(config.dangerous().with_custom_certificate_verifier(Arc::new(Renamed { name, usual })).with_no_client_auth())
}

/// Makes all the usual checks, for another name than the dialled one.
#[derive(Debug)]
struct Renamed {
    name: ServerName<'static>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Renamed {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _dialled: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.usual.verify_server_cert(certificate, chain, &self.name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

    use super::*;

    fn handshake(client: ClientConfig, server: ServerConfig) -> Result<(), Error> {
        let mut sender = Connection::from(ClientConnection::new(client.into(), "127.0.0.1".try_into().unwrap())?);
        let mut receiver = Connection::from(ServerConnection::new(server.into())?);
        while sender.is_handshaking() || receiver.is_handshaking() {
            let mut flight = Vec::new();
            sender.write_tls(&mut flight).unwrap();
            receiver.read_tls(&mut &flight[..]).unwrap();
            receiver.process_new_packets()?;
            std::mem::swap(&mut sender, &mut receiver);
        }
        Ok(())
    }

    #[test]
    fn the_name_and_the_authority_count_and_the_dialled_address_does_not() {
        let names = ["kubernetes.default", "10.40.0.9", "127.0.0.1"].map(String::from);
        let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(names.clone()).unwrap());
        for (name, authority, accepted) in [
            ("kubernetes.default", &ours, true),
            ("10.40.0.9", &ours, true),
            ("10.40.0.8", &ours, false),
            ("other.default", &ours, false),
            ("kubernetes.default", &other, false),
        ] {
            let (chain, key) = (vec![ours.cert.der().clone()], ours.signing_key.serialize_der().try_into().unwrap());
            let server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
            let server = server
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap();
            let outcome = handshake(expecting(name, authority.cert.pem().as_bytes()).unwrap(), server);
            assert_eq!(outcome.is_ok(), accepted, "{name}: {outcome:?}");
        }
    }
}
