//! A pipeline's order of tiles and its deal of steps, over many random workloads.

use dx_core::{Deal, Rounds, Share, TileIndex, TileOrder, Workload, chunk_steps};
use std::collections::BTreeMap;

#[test]
fn each_step_of_each_tile_is_done_once_and_reaches_the_block_that_finishes_it() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let load = Workload {
            tiles: [random.usize(..24), random.usize(..12)],
            matrices: random.usize(..4),
            steps: [random.usize(..4), random.usize(..200), random.usize(..1 << 24)][random.usize(..3)],
            cluster: *random.choice(&[[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]]).unwrap(),
            workers: random.usize(1..140),
        };
        let order = TileOrder::new(&load, [128, 64 << random.usize(..3)]);
        let rounds = Rounds { groups: order.groups(), steps: load.steps as u32, workers: load.workers as u32 };
        let sharers = Some(random.u32(..=rounds.max_sharers())).filter(|&sharers| sharers > rounds.rest());
        let extra = [0, random.u32(..9), random.u32(..)][random.usize(..3)];
        let deal = Deal::with_extra_steps(rounds, sharers.unwrap_or(0), extra);

        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for block in 0..rounds.workers * order.cluster_size() {
            let unfinished = deal.tour(order.worker(block)).filter(|share| share.to < deal.steps()).count();
            assert!(unfinished <= 1, "a block has room for one partial sum: {load:?}");
            for share in deal.tour(order.worker(block)) {
                let tile = order.tile(block, share.group);
                if tile.exists {
                    parts.entry([tile.matrix, tile.row, tile.col]).or_default().push((block, share));
                }
            }
        }
        assert_eq!(parts.len(), load.matrices * load.tiles[0] * load.tiles[1], "{load:?}");
        for parts in parts.values() {
            let (finisher, last) = parts[parts.len() - 1];
            assert_eq!((parts[0].1.from, last.to as usize), (0, load.steps), "{load:?}");
            assert_eq!(deal.helpers(order.worker(finisher), last) as usize, parts.len() - 1, "{load:?}");
            assert!(
                parts
                    .windows(2)
                    .all(|pair| pair[0].1.to == pair[1].1.from && pair[0].0 + order.cluster_size() == pair[1].0)
            );
        }
    }
}

#[test]
fn the_worker_that_finishes_a_tile_gets_the_extra_steps() {
    let deal = Deal::with_extra_steps(Rounds { groups: 2, steps: 34, workers: 6 }, 6, 4);
    let lengths = (0..6).flat_map(|worker| deal.tour(worker)).map(|share| share.to - share.from);
    assert_eq!(Vec::from_iter(lengths), [10, 10, 14, 10, 10, 14]);
}

#[test]
fn the_parts_of_a_tile_with_fewer_steps_meet_and_the_last_is_not_empty() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..2000 {
        let steps = [random.u32(2..9), random.u32(2..1 << 31)][random.usize(..2)];
        let deal = Deal::new(Rounds { groups: 1, steps, workers: 2 }, 0);
        let (border, first) = (random.u32(1..steps), random.u32(..steps));
        let end = random.u32(first + 1..=steps);
        let [head, tail] =
            [(0, border), (border, steps)].map(|(from, to)| deal.scaled(Share { group: 0, from, to }, [first, end]));
        assert!([head[0], head[1], tail[1]] == [first, tail[0], end] && tail[0] < end, "{head:?} {tail:?}");
    }
}

#[test]
fn chunks_make_up_a_share_and_keep_to_their_limit() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..2000 {
        let tile =
            TileIndex { matrix: random.u32(..3), row: random.u32(..1 << 31), col: random.u32(..9), exists: true };
        let (steps, limit) = (random.u32(1..200), random.u32(1..60));
        let (mut left, mut count) = (steps, 0);
        while left > 0 {
            let chunk = chunk_steps(tile, left, left == steps, Some(limit));
            assert!((1..=limit.min(left)).contains(&chunk), "{chunk} of {left}, at most {limit}");
            (left, count) = (left - chunk, count + 1);
        }
        assert!(count <= steps.div_ceil(limit) + 1);
    }
}
