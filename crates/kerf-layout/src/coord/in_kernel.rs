//! [`Coord`] inside `#[cube]` code. Written out because CubeCL's derive does not take arrays.

use super::{Axes, Coord, MatrixAxes, MatrixCoord, PitchLinearAxes, PitchLinearCoord};
use cubecl::prelude::*;
use std::{array, marker::PhantomData};

type Component = NativeExpand<usize>;

/// A [`Coord`] whose components are values in a kernel.
#[derive(Clone, Copy)]
pub struct CoordExpand<const N: usize, A: Axes = ()>([Component; N], PhantomData<A>);

impl<const N: usize, A: Axes> CoordExpand<N, A> {
    fn from_fn(component: impl FnMut(usize) -> Component) -> Self {
        Self(array::from_fn(component), PhantomData)
    }

    fn all(
        self,
        other: Self,
        scope: &Scope,
        test: impl Fn(Component, Component) -> NativeExpand<bool>,
    ) -> NativeExpand<bool> {
        (0..N).fold(true.into(), |all, axis| both::expand(scope, all, test(self.0[axis], other.0[axis])))
    }

    pub fn __expand_dot_method(self, scope: &Scope, other: Self) -> Component {
        let products = self.__expand_mul_method(scope, other).0;
        products.into_iter().fold(0.into(), |sum, product| sum.__expand_add_method(scope, product))
    }

    pub fn __expand_clamp_method(self, scope: &Scope, low: Self, high: Self) -> Self {
        Self::from_fn(|axis| clamp::expand(scope, self.0[axis], low.0[axis], high.0[axis]))
    }

    pub fn __expand_count_method(self, scope: &Scope) -> Component {
        self.0.into_iter().fold(1.into(), |count, extent| count.__expand_mul_method(scope, extent))
    }

    pub fn __expand_within_method(self, scope: &Scope, extent: Self) -> NativeExpand<bool> {
        self.all(extent, scope, |position, extent| position.__expand_lt_method(scope, &extent))
    }

    pub fn __expand_eq_method(self, scope: &Scope, other: &Self) -> NativeExpand<bool> {
        self.all(*other, scope, |ours, theirs| ours.__expand_eq_method(scope, &theirs))
    }

    pub fn __expand_index_method(&self, _: &Scope, axis: Component) -> &Component {
        &self.0[axis.constant().expect("a Coord is indexed by a constant").as_usize()]
    }
}

#[cube]
fn both(first: bool, second: bool) -> bool {
    first && second
}

macro_rules! element_wise {
    ($($method:ident),*) => {
        impl<const N: usize, A: Axes> CoordExpand<N, A> {$(
            pub fn $method(self, scope: &Scope, other: Self) -> Self {
                Self::from_fn(|axis| self.0[axis].$method(scope, other.0[axis]))
            }
        )*}
    };
}

element_wise!(__expand_add_method, __expand_sub_method, __expand_mul_method, __expand_div_method);

impl Coord<3> {
    pub fn __expand_new(_: &Scope, first: Component, second: Component, third: Component) -> CoordExpand<3> {
        CoordExpand([first, second, third], PhantomData)
    }
}

macro_rules! named_axes {
    ($coord:ty, $axes:ty, $first:ident, $second:ident) => {
        impl $coord {
            pub fn __expand_new(_: &Scope, first: Component, second: Component) -> CoordExpand<2, $axes> {
                CoordExpand([first, second], PhantomData)
            }
        }

        impl CoordExpand<2, $axes> {
            pub fn $first(self, _: &Scope) -> Component {
                self.0[0]
            }

            pub fn $second(self, _: &Scope) -> Component {
                self.0[1]
            }
        }
    };
}

named_axes!(MatrixCoord, MatrixAxes, __expand_row_method, __expand_column_method);
named_axes!(PitchLinearCoord, PitchLinearAxes, __expand_contiguous_method, __expand_strided_method);

impl<const N: usize, A: Axes> CubeType for Coord<N, A> {
    type ExpandType = CoordExpand<N, A>;
}

impl<const N: usize, A: Axes> LaunchArg for Coord<N, A> {
    type RuntimeArg = Self;
    type CompilationArg = ();

    fn register(coord: Self, launcher: &mut KernelLauncher) {
        coord.0.into_iter().for_each(|component| <usize as LaunchArg>::register(component, launcher));
    }

    fn expand(_: &(), builder: &mut KernelBuilder) -> CoordExpand<N, A> {
        CoordExpand::from_fn(|_| <usize as LaunchArg>::expand(&(), builder))
    }
}

impl<const N: usize, A: Axes> From<Coord<N, A>> for CoordExpand<N, A> {
    fn from(constant: Coord<N, A>) -> Self {
        Self::from_fn(|axis| constant[axis].into())
    }
}

impl<const N: usize, A: Axes> IntoExpand for Coord<N, A> {
    type Expand = CoordExpand<N, A>;

    fn into_expand(self, _: &Scope) -> Self::Expand {
        self.into()
    }
}

impl<const N: usize, A: Axes> IntoExpand for CoordExpand<N, A> {
    type Expand = Self;

    fn into_expand(self, _: &Scope) -> Self {
        self
    }
}

impl<const N: usize, A: Axes> IntoMut for CoordExpand<N, A> {
    fn into_mut(self, scope: &Scope) -> Self {
        Self::from_fn(|axis| self.0[axis].into_mut(scope))
    }
}

impl<const N: usize, A: Axes> Assign for CoordExpand<N, A> {
    fn __expand_assign_method(&mut self, scope: &Scope, value: Self) {
        (0..N).for_each(|axis| self.0[axis].__expand_assign_method(scope, value.0[axis]));
    }
}

impl<const N: usize, A: Axes> RuntimeAssign for CoordExpand<N, A> {
    fn init_mut(&self, scope: &Scope) -> Self {
        Self::from_fn(|axis| self.0[axis].init_mut(scope))
    }
}

impl<const N: usize, A: Axes> ExpandTypeClone for CoordExpand<N, A> {
    fn clone_unchecked(&self) -> Self {
        *self
    }
}

impl<const N: usize, A: Axes> AsRefExpand for CoordExpand<N, A> {
    fn __expand_ref_method(&self, _: &Scope) -> &Self {
        self
    }
}

impl<const N: usize, A: Axes> AsMutExpand for CoordExpand<N, A> {
    fn __expand_ref_mut_method(&mut self, _: &Scope) -> &mut Self {
        self
    }
}

impl<const N: usize, A: Axes> CubeDebug for CoordExpand<N, A> {}
