//! The model of the search app. The app is a package of its own so that the other examples build no hub client.

pub mod encoder;
