//! One update in Burn's own operations, for wherever Kerf does not compile it.

use burn_backend::{Backend, BoolDType, Scalar, TensorMetadata, tensor::FloatTensor};

#[derive(Clone, Debug)]
pub struct Update {
    /// For each moment: the weights of its old value and of the new term, and the factor that corrects its bias.
    pub averages: [[f64; 3]; 2],
    pub epsilon: f64,
    pub rate: f64,
    /// The share of each weight that decays.
    pub decay: f64,
    pub is_cautious: bool,
}

impl Update {
    /// `inputs` are the parameter, its gradient, both moments, the master weights if the parameter is narrower than
    /// those, and perhaps the largest second moment. The results are the same, without the gradient.
    pub fn compute<B: Backend>(&self, inputs: Vec<FloatTensor<B>>) -> Vec<FloatTensor<B>> {
        let mut inputs = inputs.into_iter();
        let [parameter, gradient, first, second] =
            [(); 4].map(|()| inputs.next().expect("it has both moments"));
        let (narrow, wide) = (parameter.dtype(), first.dtype());
        let (master, largest) = ((narrow != wide).then(|| inputs.next()).flatten(), inputs.next());
        let mask: BoolDType = burn_backend::get_device_settings::<B>(&parameter.device()).bool_dtype;
        let times = |x, factor: f64| B::float_mul_scalar(x, Scalar::Float(factor));
        let average = |old, new, [keep, take, _]: [f64; 3]| B::float_add(times(old, keep), times(new, take));

        let gradient = B::float_cast(gradient, wide.into());
        let first = average(first, gradient.clone(), self.averages[0]);
        let second = average(second, B::float_mul(gradient.clone(), gradient), self.averages[1]);
        let largest = largest.map(|largest| {
            B::float_mask_where(
                largest.clone(),
                B::float_lower(largest, second.clone(), mask),
                second.clone(),
            )
        });
        let deviation =
            B::float_sqrt(times(largest.clone().unwrap_or_else(|| second.clone()), self.averages[1][2]));
        let divisor = B::float_add_scalar(deviation, Scalar::Float(self.epsilon));
        let step = times(B::float_div(times(first.clone(), self.averages[0][2]), divisor), self.rate);

        // The program may have changed the parameter since the last update, and then its master weight is out of date.
        let has_master = master.is_some();
        let weight = match master {
            Some(master) => {
                let is_current =
                    B::float_equal(B::float_cast(master.clone(), narrow.into()), parameter.clone(), mask);
                B::float_mask_where(B::float_cast(parameter, wide.into()), is_current, master)
            }
            None => parameter,
        };
        let mut decayed = times(weight.clone(), self.decay);
        if self.is_cautious {
            let [weight_sign, step_sign] =
                [&weight, &first].map(|x| B::float_greater_equal_elem(x.clone(), Scalar::Float(0.0), mask));
            decayed = B::float_mask_fill(decayed, B::bool_xor(weight_sign, step_sign), Scalar::Float(0.0));
        }
        let weight = B::float_sub(weight, B::float_add(decayed, step));
        let master = has_master.then(|| weight.clone());
        [B::float_cast(weight, narrow.into()), first, second]
            .into_iter()
            .chain(master)
            .chain(largest)
            .collect()
    }
}
