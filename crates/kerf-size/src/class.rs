//! Recording a computation, and evaluating it for other arguments.

use crate::{
    size::Size,
    tape::{Guard, TAPE, Tape, Term, TermId},
};
use std::collections::{BTreeSet, HashMap};

/// The arguments for which a recording holds.
pub struct Class {
    /// Each recorded argument, with the first that had its value.
    arguments: Vec<(usize, usize)>,
    terms: Vec<Term>,
    guards: Vec<Guard>,
}

/// The value of each of a recording's sizes in one call.
pub struct Sizes(Vec<usize>);

/// Why a call is not in a class: an argument that has changed too much, by its place, and its recorded value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    #[allow(missing_docs)]
    pub argument: usize,
    #[allow(missing_docs)]
    pub recorded: usize,
}

/// Calls `work` with a size for each of `arguments`. Arguments of 0 or 1 are constants, and equal ones must stay equal.
pub fn record<T>(arguments: &[usize], work: impl FnOnce(&[Size]) -> T) -> (T, Class) {
    record_apart(arguments, |_| 0, work)
}

/// The same, where equal arguments may come apart if their places have different `kinds`.
pub fn record_apart<T>(
    arguments: &[usize],
    kinds: impl Fn(usize) -> usize,
    work: impl FnOnce(&[Size]) -> T,
) -> (T, Class) {
    /// Ends the recording even if `work` panics.
    struct Recording(Option<Tape>);
    impl Drop for Recording {
        fn drop(&mut self) {
            TAPE.set(self.0.take());
        }
    }

    let (mut tape, mut firsts) = (Tape::default(), HashMap::new());
    let with_first =
        |(place, &value): (usize, &usize)| (value, *firsts.entry((value, kinds(place))).or_insert(place));
    let arguments = Vec::from_iter(arguments.iter().enumerate().map(with_first));
    let size = |&(hint, first): &(usize, usize)| Size {
        term: (hint > 1).then(|| tape.add(Term::Argument(first))),
        ..Size::new(hint)
    };
    let sizes = Vec::from_iter(arguments.iter().map(size));
    let _recording = Recording(TAPE.replace(Some(tape)));
    let result = work(&sizes);
    let Tape { terms, guards } = TAPE.take().expect("it is still recording");
    (result, Class { arguments, terms: Vec::from_iter(terms), guards: Vec::from_iter(guards) })
}

impl Class {
    /// The sizes of a call, which has as many arguments as the recorded one.
    pub fn at(&self, arguments: &[usize]) -> Result<Sizes, Mismatch> {
        assert_eq!(arguments.len(), self.arguments.len());
        for (argument, (&value, &(recorded, first))) in arguments.iter().zip(&self.arguments).enumerate() {
            if value != arguments[first] || value.min(2) != recorded.min(2) {
                return Err(Mismatch {
                    argument: if value == recorded { first } else { argument },
                    recorded,
                });
            }
        }
        let mut values: Vec<usize> = Vec::with_capacity(self.terms.len());
        for &term in &self.terms {
            values.push(match term {
                Term::Constant(value) => value,
                Term::Argument(place) => arguments[place],
                Term::Apply(function, x, y) => function
                    .of(values[x as usize], values[y as usize])
                    .ok_or_else(|| self.blame([x, y], arguments))?,
            });
        }
        match self.guards.iter().find(|&&(test, x, y)| !test.holds(values[x as usize], values[y as usize])) {
            Some(&(_, x, y)) => Err(self.blame([x, y], arguments)),
            None => Ok(Sizes(values)),
        }
    }

    /// The first argument that must equal the one at `place`.
    pub fn first_equal(&self, place: usize) -> usize {
        self.arguments[place].1
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.arguments[..]) + size_of_val(&self.terms[..]) + size_of_val(&self.guards[..])
    }

    /// An argument behind `terms` that is not the recorded one.
    fn blame(&self, terms: [TermId; 2], arguments: &[usize]) -> Mismatch {
        let mut pending = BTreeSet::from(terms);
        loop {
            match self.terms[pending.pop_last().expect("the recorded call is in its class") as usize] {
                Term::Argument(argument) if arguments[argument] != self.arguments[argument].0 => {
                    return Mismatch { argument, recorded: self.arguments[argument].0 };
                }
                Term::Apply(_, x, y) => pending.extend([x, y]),
                _ => {}
            }
        }
    }
}

impl Sizes {
    /// Those of the recorded call, even while it is being recorded.
    pub const HINTS: &Self = &Self(Vec::new());

    /// The value of a size from the same recording.
    #[inline]
    pub fn of(&self, size: Size) -> usize {
        size.term.filter(|_| !self.0.is_empty()).map_or(size.hint, |term| self.0[term as usize])
    }

    /// The values of several.
    pub fn all<T: FromIterator<usize>>(&self, sizes: &[Size]) -> T {
        sizes.iter().map(|&size| self.of(size)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    /// Random arithmetic whose path depends on comparisons. Equality is tested only where it is guarded both ways.
    fn compute(seed: u64, arguments: &[Size]) -> Vec<Size> {
        let (mut random, mut sizes) =
            (StdRng::seed_from_u64(seed), [arguments, &[0, 1, 3].map(Size::new)].concat());
        for _ in 0..6 {
            let [x, y] = [(); 2].map(|()| sizes[random.random_range(0..sizes.len())]);
            sizes.push(match random.random_range(0..10) {
                0 => x + y,
                1 => x.checked_sub(y).unwrap_or(x),
                2 => x * y,
                3 if y > 0 => x / y,
                4 if y != 0 => x % y,
                5 => x.min(y),
                6 => x.max(y),
                7 if x == 1 => y,
                8 if x <= y => x.next_multiple_of(4),
                _ => x,
            });
        }
        sizes
    }

    #[test]
    fn a_call_in_the_class_gets_what_computing_again_would_give() {
        let (mut random, mut served) = (StdRng::seed_from_u64(0), 0);
        for seed in 0..20_000 {
            let [first, second] = [(); 2].map(|()| [(); 2].map(|()| random.random_range(0..9)));
            let (recorded, class) = record(&first, |arguments| compute(seed, arguments));
            assert!(class.at(&first).is_ok());
            match class.at(&second) {
                Ok(sizes) => {
                    let again = compute(seed, &second.map(Size::new));
                    assert_eq!(
                        sizes.all::<Vec<_>>(&recorded),
                        Sizes::HINTS.all::<Vec<_>>(&again),
                        "seed {seed}"
                    );
                    served += 1;
                }
                Err(Mismatch { argument, recorded }) => {
                    assert!(recorded == first[argument] && recorded != second[argument]);
                }
            }
        }
        assert!(served > 4000, "{served}");
    }

    #[test]
    fn equal_sizes_must_stay_equal_and_others_may_become_so() {
        let (_, class) =
            record(&[2, 3, 6], |sizes| assert!(sizes[0] * sizes[1] == sizes[2] && sizes[0] != sizes[1]));
        assert!(class.at(&[4, 4, 16]).is_ok());
        assert_eq!(class.at(&[2, 3, 7]).err(), Some(Mismatch { argument: 2, recorded: 6 }));
    }

    #[test]
    fn equal_arguments_of_different_kinds_may_come_apart() {
        let (_, class) = record_apart(
            &[5, 5, 5],
            |place| place / 2,
            |sizes| assert!(sizes[0] == sizes[1] && sizes[1] != sizes[2]),
        );
        assert_eq!([[6, 6, 7], [6, 7, 7]].map(|call| class.at(&call).is_ok()), [true, false]);
    }

    #[test]
    fn arguments_of_different_kinds_can_be_held_together() {
        let (_, class) = record_apart(&[5, 5], |place| place, |sizes| sizes[0].must_equal(sizes[1]));
        assert_eq!([[6, 6], [6, 7]].map(|call| class.at(&call).is_ok()), [true, false]);
    }

    #[test]
    fn a_fixed_size_narrows_the_class_and_a_hint_does_not() {
        let (_, class) = record(&[5, 7], |sizes| (sizes[0].fixed(), sizes[1].hint()));
        assert_eq!([[5, 9], [6, 7], [5, 1]].map(|call| class.at(&call).is_ok()), [true, false, false]);
    }
}
