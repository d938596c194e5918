//! A small client of this master's API server. Each call is one attempt, to be repeated with a [`super::retry::Retry`].

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, ClientBuilder, Method, RequestBuilder, StatusCode, redirect};
use serde_json::Value;

use super::retry::{Failure, root_cause};
use crate::settings::value::Secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Keeps memory flat on a cluster of any size.
const PAGE_SIZE: &str = "100";

pub struct ApiServer {
    client: Client,
    base: String,
    token: Secret,
}

impl ApiServer {
    /// Dials 127.0.0.1:443, and expects there a certificate for `server_name` from one of `authorities`, in PEM.
    pub fn local(server_name: &str, authorities: &[u8], token: Secret) -> Result<Self> {
        Self::at([127, 0, 0, 1].into(), server_name, authorities, token)
    }

    /// The same for the API server of another master.
    pub fn at(address: IpAddr, server_name: &str, authorities: &[u8], token: Secret) -> Result<Self> {
        let authorities = Certificate::from_pem_bundle(authorities).context("read the cluster's CA certificate")?;
        let client = Client::builder().resolve(server_name, SocketAddr::new(address, 443));
        Self::new(client.tls_certs_only(authorities), format!("https://{server_name}"), token)
    }

    #[cfg(test)]
    pub fn stand_in(server: &super::stand_in::StandIn) -> Self {
        Self::new(Client::builder().tls_certs_only([]), format!("http://{}", server.host), Secret::new("t0ken"))
            .unwrap()
    }

    fn new(client: ClientBuilder, base: String, token: Secret) -> Result<Self> {
        let client = client.no_proxy().redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        let client = client.user_agent(env!("CARGO_PKG_NAME")).build().context("set up the API server's client")?;
        Ok(Self { client, base, token })
    }

    /// Succeeds once the server is ready and accepts the token.
    pub async fn ready(&self) -> Result<(), Failure> {
        let response = self.request(Method::GET, "/readyz").send().await.map_err(root_cause)?;
        let status = response.status();
        let report = response.text().await.map_err(root_cause)?;
        if status.is_success() {
            return Ok(());
        }
        let failed: String =
            report.lines().filter(|line| line.starts_with("[-]")).take(3).flat_map(|line| [" ", line]).collect();
        Err(anyhow!("/readyz answered {status}{failed}").into())
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        send(self.request(Method::GET, path)).await
    }

    /// What `pick` makes of each object in `collection` that has the `labels`.
    pub async fn list<T>(&self, collection: &str, labels: &str, pick: impl Fn(&Value) -> T) -> Result<Vec<T>, Failure> {
        let (mut picked, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("labelSelector", labels), ("limit", PAGE_SIZE), ("continue", &next)];
            let page = send(self.request(Method::GET, collection).query(&query)).await?.unwrap_or_default();
            picked.extend(page["items"].as_array().into_iter().flatten().map(&pick));
            match page["metadata"]["continue"].as_str() {
                Some(token) if !token.is_empty() => next = token.to_owned(),
                _ => return Ok(picked),
            }
        }
    }

    /// `None` if the collection, or its namespace, does not exist.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<Option<Value>, Failure> {
        send(self.request(Method::POST, collection).json(object)).await
    }

    /// Applies a JSON merge patch. `None` if there is no such object.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Option<Value>, Failure> {
        send(self.request(Method::PATCH, path).header(CONTENT_TYPE, "application/merge-patch+json").json(patch)).await
    }

    /// An object that is gone already is no failure.
    pub async fn delete(&self, path: &str) -> Result<(), Failure> {
        send(self.request(Method::DELETE, path)).await.map(drop)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base)).bearer_auth(self.token.expose())
    }
}

async fn send(request: RequestBuilder) -> Result<Option<Value>, Failure> {
    let response = request.send().await.map_err(root_cause)?;
    let (status, path) = (response.status(), response.url().path().to_owned());
    let body = serde_json::from_slice::<Value>(&response.bytes().await.map_err(root_cause)?);
    if status.is_success() {
        return Ok(Some(body.with_context(|| format!("read the API server's answer for {path}"))?));
    }
    let body = body.unwrap_or_default();
    let error = anyhow!("{path} answered {status}: {}", body["message"].as_str().unwrap_or("no reason given"));
    match status {
        StatusCode::NOT_FOUND => Ok(None),
        // A server that is about to restart may not know the token yet, and another master may have written first.
        StatusCode::UNAUTHORIZED | StatusCode::CONFLICT => Err(Failure::Transient(error)),
        _ => Err(Failure::for_status(status, error)),
    }
}
