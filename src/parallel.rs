//! Short jobs side by side. The threads last only as long as the jobs, so no command pays for a pool.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// How many threads work at once, the caller's included, and the stack of each further one.
#[derive(Clone, Copy)]
pub struct Threads {
    count: usize,
    stack: usize,
}

/// Syncs that wait together share one commit of the file system's journal.
pub const FOR_SYNCS: Threads = Threads { count: 32, stack: 256 << 10 };
/// For jobs that keep a core busy. A run has only milliseconds of those, which more threads would not repay.
pub const FOR_COMPUTING: Threads = Threads { count: 2, stack: 2 << 20 };

/// What `work` makes of each item, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], threads: Threads, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let worker = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut results = thread::scope(|scope| {
        // A machine that is short of memory or tasks gives fewer helpers, and this thread does the rest.
        let start = |_| thread::Builder::new().stack_size(threads.stack).spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (1..items.len().min(threads.count)).map_while(start).collect();
        let mut results = worker();
        results.extend(helpers.into_iter().flat_map(|helper| helper.join().expect("a worker does not panic")));
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_their_items() {
        let items = Vec::from_iter((0..40).rev());
        let slowly = |&item: &u64| {
            std::thread::sleep(std::time::Duration::from_micros(20 * item));
            item
        };
        assert_eq!(super::map(&items, super::FOR_SYNCS, slowly), items);
    }
}
