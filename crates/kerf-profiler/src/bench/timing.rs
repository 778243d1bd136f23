//! What is kept of several rounds.

#[derive(Clone, Copy)]
pub struct Timing {
    pub median: f64,
    /// The range between the quartiles, as a share of the median.
    pub spread: f64,
}

impl Timing {
    pub fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let quartile = |quarters: usize| times[times.len() * quarters / 4];
        Self { median: quartile(2), spread: (quartile(3) - quartile(1)) / quartile(2) }
    }
}
