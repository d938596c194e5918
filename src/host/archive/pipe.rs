//! Bounded pipes between the threads that receive, inflate and write an archive.

use std::io::{self, BufRead, Read};
use std::thread::Scope;

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use tokio::sync::mpsc;

/// Blocks that may wait in a pipe. With the block size, this bounds the memory of a download.
const DEPTH: usize = 4;
const INFLATED_BLOCK: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub type Sender = mpsc::Sender<io::Result<Bytes>>;

/// The blocking end of a pipe. It reaches its end when the sender is dropped.
pub struct Reader {
    blocks: mpsc::Receiver<io::Result<Bytes>>,
    current: Bytes,
}

pub fn pipe() -> (Sender, Reader) {
    let (sender, blocks) = mpsc::channel(DEPTH);
    (sender, Reader { blocks, current: Bytes::new() })
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty() {
            let Some(block) = self.blocks.blocking_recv() else { break };
            self.current = block?;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl Reader {
    /// The plain bytes of a stream that may be gzipped. Inflating is the slowest step, so it gets a thread to itself.
    pub(super) fn inflated<'scope>(mut self, scope: &'scope Scope<'scope, '_>) -> io::Result<Box<dyn Read>> {
        let mut magic = [0; 2];
        self.read_exact(&mut magic)?;
        let whole = Read::chain(io::Cursor::new(magic), self);
        if magic != GZIP_MAGIC {
            return Ok(Box::new(whole));
        }
        let (sender, plain) = pipe();
        scope.spawn(move || {
            let mut decoder = MultiGzDecoder::new(whole);
            loop {
                let mut block = Vec::with_capacity(INFLATED_BLOCK);
                let outcome = decoder.by_ref().take(INFLATED_BLOCK as u64).read_to_end(&mut block);
                let last = !matches!(outcome, Ok(INFLATED_BLOCK));
                if sender.blocking_send(outcome.map(|_| block.into())).is_err() || last {
                    break;
                }
            }
        });
        Ok(Box::new(plain))
    }
}
