//! Exhaustive checks of the arithmetic that kernels share with the host.

use kerf_layout::*;
use std::collections::HashSet;

#[test]
fn every_thread_map_covers_its_tile_exactly_once() {
    let sizes = [1, 2, 3, 4, 6, 8, 16, 24, 32, 64, 96, 128, 256];
    let mut maps = 0;
    for tile in sizes.iter().flat_map(|&length| sizes.map(|lines| PitchLinearCoord::new(length, lines))) {
        for (threads, width) in
            [1, 32, 48, 64, 128, 256].iter().flat_map(|&t| [1, 2, 4, 8, 16].map(|w| (t, w)))
        {
            let Some(map) = ThreadMap::stripmined(tile, threads, width) else { continue };
            let mut visits = vec![0; tile.count()];
            for (thread, access) in (0..threads).flat_map(|t| (0..map.accesses()).map(move |a| (t, a))) {
                for element in 0..width {
                    let at =
                        map.origin(thread) + map.displacement(access) + PitchLinearCoord::new(element, 0);
                    assert!(at.within(tile), "{map:?} leaves its tile at {at:?}");
                    visits[PitchLinear::new(tile.contiguous()).offset(at)] += 1;
                }
            }
            assert!(visits.iter().all(|&count| count == 1), "{map:?}");
            maps += 1;
        }
    }
    assert!(maps > 1000, "only {maps} maps exist");
}

#[test]
fn uneven_tiles_have_no_thread_map() {
    for (length, lines, threads, width) in
        [(6, 32, 32, 4), (16, 4, 64, 4), (16, 16, 0, 4), (16, 16, 32, 0), (0, 8, 8, 1)]
    {
        assert_eq!(ThreadMap::stripmined(PitchLinearCoord::new(length, lines), threads, width), None);
    }
}

fn swizzles() -> impl Iterator<Item = Swizzle> {
    let all: Vec<_> = (0..1024).filter_map(Swizzle::for_line).collect();
    assert_eq!(all.len(), 3);
    all.into_iter()
}

#[test]
fn every_swizzle_is_a_bijection_that_keeps_pieces_whole() {
    for swizzle in swizzles() {
        let length = swizzle.line_bytes();
        let mut offsets: Vec<_> =
            (0..64 * length).map(|byte| swizzle.offset(byte / length, byte % length)).collect();
        assert!(offsets.iter().enumerate().all(|(byte, offset)| byte % 16 == offset % 16));
        offsets.sort();
        assert!(offsets.into_iter().eq(0..64 * length), "{swizzle:?}");
    }
}

#[test]
fn every_swizzle_is_free_of_bank_conflicts() {
    // The hardware serves 16-byte accesses eight at a time, and 32 banks hold eight such chunks.
    let distinct =
        |offsets: [usize; 8]| offsets.iter().map(|at| at / 16 % 8).collect::<HashSet<_>>().len() == 8;
    for swizzle in swizzles() {
        let chunks = swizzle.line_bytes() / 16;
        for (line, chunk) in (0..64).step_by(8).flat_map(|line| (0..chunks).map(move |chunk| (line, chunk))) {
            let down = std::array::from_fn(|i| swizzle.offset(line + i, chunk * 16));
            let along = std::array::from_fn(|i| swizzle.offset(line + i / chunks, i % chunks * 16));
            assert!(distinct(down) && distinct(along), "{swizzle:?} at line {line}, chunk {chunk}");
        }
    }
}

#[test]
fn coordinates_do_element_wise_arithmetic() {
    let (a, b) = (Coord::<3>::new(8, 6, 4), Coord::<3>::new(2, 3, 4));
    assert_eq!(
        [a + b, a - b, a * b, a / b],
        [[10, 9, 8], [6, 3, 0], [16, 18, 16], [4, 2, 1]].map(Coord::from)
    );
    assert_eq!((a.dot(b), a.count(), a[1]), (50, 192, 6));
    assert_eq!(a.clamp([0, 7, 0].into(), [5, 9, 9].into()), [5, 7, 4].into());
    assert!(!b.within(a) && b.within(a + b));
}

#[test]
fn matrix_layouts_are_views_of_pitch_linear() {
    let at = MatrixCoord::new(3, 5);
    assert_eq!(RowMajor::new(100).offset(at), PitchLinear::new(100).offset(PitchLinearCoord::new(5, 3)));
    assert_eq!((RowMajor::new(100).offset(at), ColumnMajor::new(100).offset(at)), (305, 503));
    assert_eq!(ColumnMajor::with_strides(MatrixCoord::new(2, 1 << 32)).offset(at), (5 << 32) + 6);
}
