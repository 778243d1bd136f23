//! The schedule's own kernel code, run on wgpu.

use super::*;
use std::collections::BTreeMap;

/// The words that `list` writes for a work item: its batch, origin, first step, steps and slot, and for a partial
/// the slots that the second kernel adds up.
const WORDS: usize = 10;
const WHOLE: u32 = u32::MAX;

#[cube(launch)]
fn list(schedule: &Schedule, capacity: usize, out: &mut [u32]) {
    let worker = CUBE_POS_X as usize;
    for item in 0..schedule.items(worker) {
        let work = schedule.work(worker, item);
        let at = (worker * capacity + item) * WORDS;
        #[unroll]
        for axis in 0..3usize {
            out[at + axis] = work.place.batch[axis] as u32;
        }
        out[at + 3] = work.place.origin.row() as u32;
        out[at + 4] = work.place.origin.column() as u32;
        out[at + 5] = work.first_step as u32;
        out[at + 6] = work.steps as u32;
        out[at + 7] = select(work.partial, work.slot as u32, WHOLE);
        if work.partial {
            let (first, count) = schedule.partials(work.slot - schedule.slice(worker));
            out[at + 8] = first as u32;
            out[at + 9] = count as u32;
        }
    }
}

/// Each worker's work items.
fn items(distribution: &Distribution) -> Vec<Vec<[u32; WORDS]>> {
    let client = cubecl::Device::wgpu(Default::default()).unwrap().client();
    let capacity = distribution.tiles() + 1;
    let words = distribution.workers * capacity * WORDS;
    let out = client.create_from_slice(&vec![0; 4 * words]);
    // SAFETY: that is the buffer's length.
    let argument = unsafe { BufferArg::from_raw_parts(out.clone(), words) };
    let blocks = CubeCount::Static(distribution.workers as u32, 1, 1);
    list::launch(&client, blocks, CubeDim::new_1d(1), distribution.argument(), capacity, argument);
    let bytes = client.read_one(out).unwrap();
    let workers = u32::from_bytes(&bytes).as_chunks::<WORDS>().0.chunks(capacity);
    workers.map(|items| items.iter().copied().filter(|item| item[6] > 0).collect()).collect()
}

fn whole(grid: [usize; 2], batch: [usize; 3], steps: usize, workers: usize, band: usize) -> Distribution {
    let (tile, grid, batch) = (MatrixCoord::new(1, 1), grid.into(), batch.into());
    Distribution { tile, grid, batch, steps, workers, band, split_tiles: 0, slices: 0 }
}

#[test]
fn the_example_in_the_modules_comment_is_true() {
    let items = items(&Distribution { split_tiles: 2, slices: 5, ..whole([1, 7], [1; 3], 5, 5, 1) });
    let column_steps_and_slot: Vec<_> = items[2].iter().map(|item| &item[4..8]).collect();
    assert_eq!(column_steps_and_slot, [[2, 0, 5, WHOLE], [5, 4, 1, 2], [6, 0, 1, 3]]);
}

#[test]
fn tiles_are_walked_down_the_columns_of_each_band() {
    let items = items(&whole([3, 2], [1; 3], 1, 1, 2));
    let origins: Vec<_> = items[0].iter().map(|item| &item[3..5]).collect();
    assert_eq!(origins, [[0, 0], [1, 0], [0, 1], [1, 1], [2, 0], [2, 1]]);
}

#[test]
fn every_step_is_made_once_and_every_partial_is_added_once() {
    let mut stream_k = 0;
    for (grid, batch, band) in
        [([1, 1], [1; 3], 1), ([5, 3], [1; 3], 2), ([2, 3], [2, 1, 3], 2), ([7, 1], [1, 2, 2], 3)]
    {
        for (steps, workers) in [(1, 4), (3, 7), (8, 8), (13, 19)] {
            let whole = whole(grid, batch, steps, workers, band);
            let split_tiles = whole.tiles() % workers;
            let splits = (split_tiles + 1..=workers.min(split_tiles * steps)).map(|slices| Distribution {
                split_tiles,
                slices,
                ..whole
            });
            for distribution in splits.chain([whole]) {
                check_coverage(&distribution);
                stream_k += usize::from(distribution.is_stream_k());
            }
        }
    }
    assert!(stream_k > 10, "only {stream_k} were stream-K");
}

fn check_coverage(distribution: &Distribution) {
    let mut tiles = BTreeMap::<_, Vec<_>>::new();
    for item in items(distribution).into_iter().flatten() {
        tiles.entry(item[..5].to_vec()).or_default().push(item);
    }
    assert_eq!(tiles.len(), distribution.tiles(), "{distribution:?}");
    let mut slots = Vec::new();
    for (place, mut items) in tiles {
        let (batch, grid) = (distribution.batch, distribution.grid);
        let extents = [batch[0], batch[1], batch[2], grid.row(), grid.column()];
        assert!(place.iter().zip(extents).all(|(&at, extent)| (at as usize) < extent), "{distribution:?}");
        items.sort();
        let steps: Vec<_> = items.iter().flat_map(|item| item[5]..item[5] + item[6]).collect();
        assert_eq!(steps, Vec::from_iter(0..distribution.steps as u32), "{distribution:?}");
        if let [.., slot, first, count] = items[0]
            && slot != WHOLE
        {
            let written: Vec<_> = items.iter().map(|item| item[7]).collect();
            assert_eq!(written, Vec::from_iter(first..first + count), "{distribution:?}");
            slots.extend(written);
        }
    }
    slots.sort();
    assert!(slots.windows(2).all(|pair| pair[0] < pair[1]), "{distribution:?} uses a slot twice");
    assert!(slots.iter().all(|&slot| (slot as usize) < distribution.workspace()), "{distribution:?}");
}
