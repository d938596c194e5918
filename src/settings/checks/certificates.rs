//! Certificates that cannot be read, have expired, or do not belong to their key.

use jiff::Timestamp;
use rcgen::PublicKeyData;
use x509_parser::asn1_rs::{FromDer, Sequence};
use x509_parser::certificate::{X509Certificate, X509CertificateParser};
use x509_parser::nom::Parser;
use x509_parser::pem::Pem as Block;
use x509_parser::public_key::PublicKey;

use super::error_if;
use crate::settings::keys::*;
use crate::settings::value::Pem;
use crate::settings::{Fault, Key, Settings};

type PemKey = Key<Option<Pem>>;

/// Whether a program that this machine cannot do without stops over a bad file.
type IsVital = fn(&Settings) -> bool;

const ALWAYS: IsVital = |_| true;
const NEVER: IsVital = |_| false;
const ON_MASTER: IsVital = Settings::is_master;

const CERTIFICATES: &[(PemKey, Option<PemKey>, IsVital)] = &[
    (CA_CERT, Some(CA_KEY), |s| s.is_master() || !s.is_set(CA_CERT_BUNDLE)),
    (CA_CERT_BUNDLE, None, ALWAYS),
    (MASTER_CERT, Some(MASTER_KEY), Settings::needs_master_pair),
    (APISERVER_SERVER_CERT, Some(APISERVER_SERVER_KEY), ON_MASTER),
    (SERVICEACCOUNT_CERT, Some(SERVICEACCOUNT_KEY), ON_MASTER),
    (KUBEAPISERVER_CERT, Some(KUBEAPISERVER_KEY), Settings::needs_kubeapiserver_pair),
    (APISERVER_CLIENT_CERT, Some(APISERVER_CLIENT_KEY), ON_MASTER),
    (OLD_MASTER_CERT, Some(OLD_MASTER_KEY), |s| s.is_master() && s.is_set(OLD_MASTER_IP)),
    (KUBELET_CERT, Some(KUBELET_KEY), |s| {
        s[CREATE_BOOTSTRAP_KUBECONFIG] && (s.is_node() || s.is_set(KUBELET_APISERVER))
    }),
    (REQUESTHEADER_CA_CERT, None, ON_MASTER),
    (PROXY_CLIENT_CERT, Some(PROXY_CLIENT_KEY), |s| s.is_master() && s.is_set(REQUESTHEADER_CA_CERT)),
    (ETCD_CA_CERT, None, ON_MASTER),
    (ETCD_PEER_CERT, Some(ETCD_PEER_KEY), ON_MASTER),
    (ETCD_APISERVER_CA_CERT, None, ON_MASTER),
    (ETCD_APISERVER_SERVER_CERT, Some(ETCD_APISERVER_SERVER_KEY), ON_MASTER),
    (ETCD_APISERVER_CLIENT_CERT, Some(ETCD_APISERVER_CLIENT_KEY), ON_MASTER),
    (KONNECTIVITY_SERVER_CA_CERT, None, NEVER),
    (KONNECTIVITY_SERVER_CERT, Some(KONNECTIVITY_SERVER_KEY), NEVER),
    (KONNECTIVITY_SERVER_CLIENT_CERT, Some(KONNECTIVITY_SERVER_CLIENT_KEY), NEVER),
    (KONNECTIVITY_AGENT_CA_CERT, None, NEVER),
    (KONNECTIVITY_AGENT_CERT, Some(KONNECTIVITY_AGENT_KEY), NEVER),
    (KONNECTIVITY_AGENT_CLIENT_CERT, Some(KONNECTIVITY_AGENT_CLIENT_KEY), NEVER),
    (CLOUD_PVL_ADMISSION_CA_CERT, None, NEVER),
    (CLOUD_PVL_ADMISSION_CERT, Some(CLOUD_PVL_ADMISSION_KEY), NEVER),
];

pub fn check(settings: &Settings, now: Timestamp) -> Vec<Fault> {
    let mut faults = Vec::new();
    for &(name, key, is_vital) in CERTIFICATES {
        let Some(file) = &settings[name] else { continue };
        let blocks = blocks(file);
        // The API server verifies tokens with any of the keys in this file, in whatever form.
        let is_key_set = name.name == SERVICEACCOUNT_CERT.name;
        if is_key_set && blocks.iter().any(|block| block.label.ends_with("KEY")) {
            continue;
        }
        let certificates: Vec<_> = blocks.iter().filter_map(certificate).collect();
        let Some(first_end) = certificates.iter().map(|found| found.validity().not_after.timestamp()).min() else {
            let fault = settings.fault(name.name, "holds no certificate that can be read", "encode the PEM file again");
            faults.push(error_if(is_vital(settings), fault));
            continue;
        };
        if let Some(end) = Timestamp::from_second(first_end).ok().filter(|&end| end < now && !is_key_set) {
            let cause = format!("holds a certificate that expired on {}", end.strftime("%F"));
            faults.push(settings.fault(name.name, cause, "issue a new one").warning());
        }
        let candidates = if is_key_set { &certificates[..] } else { &certificates[..1] };
        let fault = key.and_then(|key| key_fault(settings, name, key, candidates));
        // A node never signs, so the authority's key is nothing to it.
        let is_used = settings.is_master() || name.name != CA_CERT.name;
        faults.extend(fault.map(|fault| error_if(is_used && is_vital(settings), fault)));
    }
    faults
}

fn key_fault(settings: &Settings, name: PemKey, key: PemKey, certificates: &[X509Certificate]) -> Option<Fault> {
    let blocks = blocks(settings[key].as_ref()?);
    let is_usable = |block: &&Block| block.label.ends_with("PRIVATE KEY") && !block.label.starts_with("ENCRYPTED");
    let Some(private) = blocks.iter().find(is_usable).filter(|block| Sequence::from_der(&block.contents).is_ok())
    else {
        let remedy = "encode the whole PEM file again, without a passphrase";
        return Some(settings.fault(key.name, "holds no private key that can be read", remedy));
    };
    (!certificates.iter().any(|certificate| belong_together(certificate, &private.contents))).then(|| {
        settings.fault(name.name, format!("does not match {}", key.name), "set the two from the same pair of files")
    })
}

/// Kubernetes skips the blocks that it cannot read, too.
fn blocks(file: &Pem) -> Vec<Block> {
    Block::iter_from_buffer(file.bytes()).flatten().collect()
}

fn certificate(block: &Block) -> Option<X509Certificate<'_>> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    (block.label == "CERTIFICATE").then(|| parser.parse(&block.contents).ok().map(|(_, certificate)| certificate))?
}

/// A private key nearly always spells out its public half, and loading one costs far more than looking for that.
fn belong_together(certificate: &X509Certificate, private: &[u8]) -> bool {
    let (info, whole) = (certificate.public_key(), &*certificate.public_key().subject_public_key.data);
    let public = if let Ok(PublicKey::RSA(key)) = info.parsed() { key.modulus } else { whole };
    !public.is_empty() && private.windows(public.len()).any(|window| window == public)
        || rcgen::KeyPair::try_from(private).is_ok_and(|pair| pair.der_bytes() == whole)
}
