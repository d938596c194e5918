//! Short jobs side by side. The threads last only as long as the jobs, so no command pays for a pool.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Syncs that wait together share one commit of the file system's journal.
pub const SYNCS_AT_ONCE: usize = 32;
/// For jobs that keep a core busy. A run has only milliseconds of those, which more threads would not repay.
pub const BUSY_AT_ONCE: usize = 2;
const HELPER_STACK: usize = 2 << 20;

/// What `work` makes of each item, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], at_once: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let worker = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut results = thread::scope(|scope| {
        // A machine that is short of memory or tasks gives fewer helpers, and this thread does the rest.
        let start = |_| thread::Builder::new().stack_size(HELPER_STACK).spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (1..items.len().min(at_once)).map_while(start).collect();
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
        assert_eq!(super::map(&items, 8, slowly), items);
    }
}
