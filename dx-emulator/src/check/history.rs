//! Happens-before between clusters. It is a graph of release events, so that each release takes constant time.

use super::clock::{Knowledge, Stamp, learn};
use std::collections::{BTreeSet, HashMap};

/// What a thread knows of other clusters: an event in the [`History`], which stands for all events that it leads to.
pub(crate) type News = Option<usize>;

/// A node of the graph. It refers only to earlier events.
enum Event {
    Release { cluster: usize, knowledge: Knowledge, earlier: News },
    Both(usize, usize),
}

#[derive(Default)]
pub(crate) struct History {
    events: Vec<Event>,
    unions: HashMap<(usize, usize), usize>,
    /// The releases that each atomic in global memory carries, keyed by its address.
    pub carried: HashMap<u64, News>,
    /// Each cluster's first release. A search for that cluster can ignore earlier events.
    first_release: HashMap<usize, usize>,
    /// For each cluster, the last search's start and result, so that the next search along a chain can stop there.
    witness: HashMap<usize, (usize, Knowledge)>,
}

/// A search backwards from one event. It pauses as soon as a query is answered, and the next query resumes it.
#[derive(Default)]
pub(crate) struct Walk {
    frontier: Option<BTreeSet<usize>>,
    found: HashMap<usize, Knowledge>,
}

impl Walk {
    pub fn has_found(&self, cluster: usize, stamp: Stamp) -> bool {
        self.found.get(&cluster).is_some_and(|knowledge| stamp.is_in(knowledge))
    }

    fn find(&mut self, cluster: usize, knowledge: &Knowledge) {
        learn(self.found.entry(cluster).or_insert_with(|| knowledge.clone()), knowledge);
    }
}

impl History {
    fn add(&mut self, event: Event) -> usize {
        self.events.push(event);
        self.events.len() - 1
    }

    pub fn release(&mut self, cluster: usize, knowledge: Knowledge, earlier: News) -> News {
        let event = self.add(Event::Release { cluster, knowledge, earlier });
        self.first_release.entry(cluster).or_insert(event);
        Some(event)
    }

    pub fn union(&mut self, left: News, right: News) -> News {
        let Some(pair) = left.zip(right).filter(|(left, right)| left != right) else { return left.or(right) };
        let union = self.unions.get(&pair).copied().unwrap_or_else(|| self.add(Event::Both(pair.0, pair.1)));
        self.unions.insert(pair, union);
        Some(union)
    }

    /// Whether the access `stamp` in `cluster` happens before the event `news`.
    pub fn tells(&mut self, news: usize, walk: &mut Walk, cluster: usize, stamp: Stamp) -> bool {
        let Some(&first) = self.first_release.get(&cluster) else { return false };
        let mut frontier = walk.frontier.take().unwrap_or_else(|| [news].into());
        while !walk.has_found(cluster, stamp) && frontier.last().is_some_and(|&latest| latest >= first) {
            let Some(index) = frontier.pop_last() else { break };
            if let Some((_, knowledge)) = self.witness.get(&cluster).filter(|(event, _)| *event == index) {
                walk.find(cluster, knowledge);
            }
            match &self.events[index] {
                Event::Both(left, right) => frontier.extend([left, right]),
                Event::Release { cluster, knowledge, earlier } => {
                    walk.find(*cluster, knowledge);
                    frontier.extend(earlier);
                }
            }
        }
        walk.frontier = Some(frontier);
        self.witness.extend(walk.found.get(&cluster).map(|knowledge| (cluster, (news, knowledge.clone()))));
        walk.has_found(cluster, stamp)
    }
}
