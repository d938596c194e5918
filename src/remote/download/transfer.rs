//! One file from one address, as a stream of chunks that goes on after a cut.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use indicatif::HumanBytes;
use reqwest::header::{CONTENT_RANGE, HeaderMap};
use reqwest::{Response, StatusCode, Url};

use super::{Downloader, shown};
use crate::remote::retry::{Failure, Retry, root_cause};

const FILE_CHUNK: u64 = 256 << 10;

pub struct Transfer<'a> {
    downloader: &'a Downloader,
    url: Url,
    headers: HeaderMap,
    body: Body,
    size: Option<u64>,
    received: u64,
    limit: u64,
}

enum Body {
    File(File),
    Http(Box<Response>),
}

impl<'a> Transfer<'a> {
    pub(super) async fn open(
        downloader: &'a Downloader,
        url: &Url,
        headers: HeaderMap,
        limit: u64,
    ) -> Result<Self, Failure> {
        let (size, body) = if url.scheme() == "file" {
            let file = open_file(url).map_err(Failure::Permanent)?;
            (file.metadata().ok().map(|file| file.len()), Body::File(file))
        } else {
            let response = downloader.get(url, headers.clone(), 0).await?;
            (response.content_length(), Body::Http(response.into()))
        };
        let transfer = Self { downloader, url: url.clone(), headers, body, size, received: 0, limit };
        transfer.check_size(size.unwrap_or(0))?;
        Ok(transfer)
    }

    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The next bytes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let chunk = match &mut self.body {
            Body::File(file) => read_chunk(file).map_err(Failure::Permanent)?,
            Body::Http(response) => match receive(self.downloader, response).await {
                Ok(chunk) => chunk,
                Err(cut) => Some(self.resume(cut).await?),
            },
        };
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        self.check_size(self.received)?;
        Ok(chunk)
    }

    fn check_size(&self, size: u64) -> Result<(), Failure> {
        if size > self.limit {
            return Err(Failure::Permanent(anyhow!("it is larger than the limit of {}", HumanBytes(self.limit))));
        }
        Ok(())
    }

    /// Connects again until new bytes come, for as long as a stall may last.
    async fn resume(&mut self, cut: anyhow::Error) -> Result<Bytes, Failure> {
        let what = format!("the connection was lost after {} ({cut})", HumanBytes(self.received));
        tracing::info!("{}: {what}; resuming", shown(&self.url));
        let retry = Retry::new(format!("the rest of {}", shown(&self.url)), self.downloader.stall());
        let (response, chunk) = retry.run(|| self.reconnect()).await.context(what)?;
        self.body = Body::Http(response.into());
        Ok(chunk)
    }

    async fn reconnect(&self) -> Result<(Response, Bytes), Failure> {
        let mut response = self.downloader.get(&self.url, self.headers.clone(), self.received).await?;
        // A server that ignores the range sends everything again.
        let mut repeated = self.received as usize;
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let range = response.headers().get(CONTENT_RANGE).map(|range| range.as_bytes()).unwrap_or_default();
            if !range.starts_with(format!("bytes {}-", self.received).as_bytes()) {
                return Err(Failure::Permanent(anyhow!("the server sent another range than was asked for")));
            }
            repeated = 0;
        }
        loop {
            let chunk = receive(self.downloader, &mut response).await?.context("the file ends early")?;
            if chunk.len() > repeated {
                return Ok((response, chunk.slice(repeated..)));
            }
            repeated -= chunk.len();
        }
    }
}

async fn receive(downloader: &Downloader, response: &mut Response) -> anyhow::Result<Option<Bytes>> {
    let chunk = tokio::time::timeout(downloader.stall(), response.chunk()).await;
    chunk.map_err(|_| anyhow!("stalled for {:?}", downloader.stall()))?.map_err(root_cause)
}

fn open_file(url: &Url) -> anyhow::Result<File> {
    let path = url.to_file_path().ok().context("write a local file as file:///PATH")?;
    // Opening a pipe would wait for ever.
    anyhow::ensure!(path.metadata()?.is_file(), "it is not a file");
    Ok(File::open(path)?)
}

fn read_chunk(file: &mut File) -> anyhow::Result<Option<Bytes>> {
    let mut chunk = Vec::with_capacity(FILE_CHUNK as usize);
    let count = file.take(FILE_CHUNK).read_to_end(&mut chunk)?;
    Ok((count > 0).then(|| chunk.into()))
}
