//! An optimizer's update of one parameter, on values of any kind.

use kerf_core::expr::Binary::{self, *};
use std::{fmt, str::FromStr};

/// Its text is the name of its operation in Burn's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    pub rule: Rule,
    pub clipping: Option<Clipping>,
}

/// What of the gradient is held to a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Clipping {
    Value,
    Norm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Rule {
    #[strum(serialize = "kerf_adamw")]
    AdamW,
    /// A weight decays only where its step shrinks it too.
    #[strum(serialize = "kerf_cautious_adamw")]
    CautiousAdamW,
    /// This and the rest add the decay to the gradient.
    #[strum(serialize = "kerf_adam")]
    Adam,
    #[strum(serialize = "kerf_sgd")]
    Sgd,
    #[strum(serialize = "kerf_momentum")]
    Momentum,
    #[strum(serialize = "kerf_nesterov")]
    Nesterov,
}

/// What an update is computed with. Every value has the parameter's shape, and the type of its state.
pub trait Arithmetic {
    type Value: Clone;

    /// For each of two moments, the weights of its old value and of the new term, and the factor that corrects its bias.
    /// Then epsilon, the learning rate, the decay and the threshold.
    fn scalar(&mut self, place: usize) -> Self::Value;
    fn zero(&mut self) -> Self::Value;
    /// A comparison gives 0 or 1.
    fn binary(&mut self, function: Binary, left: &Self::Value, right: &Self::Value) -> Self::Value;
    fn select(&mut self, test: &Self::Value, chosen: &Self::Value, otherwise: &Self::Value) -> Self::Value;
    fn sqrt(&mut self, x: &Self::Value) -> Self::Value;
    /// Of all elements, in each one's place.
    fn sum(&mut self, x: &Self::Value) -> Self::Value;
    /// To the nearest value of the parameter's type.
    fn round(&mut self, x: &Self::Value) -> Self::Value;
}

/// The places of the scalars.
const FIRST: usize = 0;
const SECOND: usize = 3;
const EPSILON: usize = 6;
const RATE: usize = 7;
const DECAY: usize = 8;
const THRESHOLD: usize = 9;
pub const SCALARS: usize = 10;

impl Rule {
    pub fn moments(self) -> usize {
        match self {
            Self::Sgd => 0,
            Self::Momentum | Self::Nesterov => 1,
            Self::AdamW | Self::CautiousAdamW | Self::Adam => 2,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.rule.into())?;
        self.clipping.iter().try_for_each(|clipping| write!(f, "/{clipping}"))
    }
}

impl FromStr for Method {
    type Err = strum::ParseError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let (rule, clipping) = name.split_once('/').unzip();
        Ok(Self { rule: rule.unwrap_or(name).parse()?, clipping: clipping.map(str::parse).transpose()? })
    }
}

impl Clipping {
    fn apply<A: Arithmetic>(self, math: &mut A, gradient: &A::Value) -> A::Value {
        let threshold = math.scalar(THRESHOLD);
        match self {
            Self::Value => {
                let zero = math.zero();
                let least = math.binary(Sub, &zero, &threshold);
                let is_above = math.binary(Less, &threshold, gradient);
                let is_below = math.binary(Less, gradient, &least);
                let capped = math.select(&is_above, &threshold, gradient);
                math.select(&is_below, &least, &capped)
            }
            Self::Norm => {
                let square = math.binary(Mul, gradient, gradient);
                let total = math.sum(&square);
                let norm = math.sqrt(&total);
                let (is_above, factor) =
                    (math.binary(Less, &threshold, &norm), math.binary(Div, &threshold, &norm));
                let scaled = math.binary(Mul, gradient, &factor);
                math.select(&is_above, &scaled, gradient)
            }
        }
    }
}

impl Method {
    /// `inputs` are the parameter, its gradient, the moments, the master weights if it has them, and the largest second
    /// moment under AMSGrad. The results are the same, without the gradient.
    pub fn apply<A: Arithmetic>(self, math: &mut A, inputs: &[A::Value], has_master: bool) -> Vec<A::Value> {
        let Self { rule, clipping } = self;
        let (parameter, (moments, rest)) = (&inputs[0], inputs[2..].split_at(rule.moments()));
        let (master, largest) = rest.split_at(usize::from(has_master));
        // The program may have changed the parameter since the last update, and then its master weight is out of date.
        let weight = master.first().map_or(parameter.clone(), |master| {
            let rounded = math.round(master);
            let is_current = math.binary(Equal, &rounded, parameter);
            math.select(&is_current, master, parameter)
        });
        // The gradient counts as it would be stored, wherever the window falls.
        let (mut gradient, decayed) = (math.round(&inputs[1]), times(math, &weight, DECAY));
        if let Some(clipping) = clipping {
            gradient = clipping.apply(math, &gradient);
        }
        if !matches!(rule, Rule::AdamW | Rule::CautiousAdamW) {
            gradient = math.binary(Add, &decayed, &gradient);
        }

        let mut moments = moments.to_vec();
        if let [first, ..] = &mut moments[..] {
            *first = average(math, first, &gradient, FIRST);
        }
        let mut largest = largest.first().cloned();
        let direction = match &mut moments[..] {
            [] => gradient,
            [velocity] if rule == Rule::Nesterov => {
                let ahead = times(math, velocity, FIRST);
                math.binary(Add, &ahead, &gradient)
            }
            [velocity] => velocity.clone(),
            [first, second, ..] => {
                let square = math.binary(Mul, &gradient, &gradient);
                *second = average(math, second, &square, SECOND);
                if let Some(largest) = &mut largest {
                    let grows = math.binary(Less, largest, second);
                    *largest = math.select(&grows, second, largest);
                }
                let variance = times(math, largest.as_ref().unwrap_or(second), SECOND + 2);
                let (deviation, epsilon) = (math.sqrt(&variance), math.scalar(EPSILON));
                let (mean, divisor) = (times(math, first, FIRST + 2), math.binary(Add, &deviation, &epsilon));
                math.binary(Div, &mean, &divisor)
            }
        };

        let step = times(math, &direction, RATE);
        let change = match rule {
            Rule::AdamW => math.binary(Add, &decayed, &step),
            Rule::CautiousAdamW => {
                let zero = math.zero();
                let [weight_sign, step_sign] =
                    [&weight, &moments[0]].map(|x| math.binary(LessOrEqual, &zero, x));
                let agree = math.binary(Equal, &weight_sign, &step_sign);
                let decayed = math.select(&agree, &decayed, &zero);
                math.binary(Add, &decayed, &step)
            }
            _ => step,
        };
        let weight = math.binary(Sub, &weight, &change);
        let master = has_master.then(|| weight.clone());
        [weight].into_iter().chain(moments).chain(master).chain(largest).collect()
    }
}

fn times<A: Arithmetic>(math: &mut A, x: &A::Value, place: usize) -> A::Value {
    let factor = math.scalar(place);
    math.binary(Mul, x, &factor)
}

fn average<A: Arithmetic>(math: &mut A, old: &A::Value, new: &A::Value, place: usize) -> A::Value {
    let (kept, taken) = (times(math, old, place), times(math, new, place + 1));
    math.binary(Add, &kept, &taken)
}
