//! Searches a plain function, with no CUDA: the cheapest box that holds a litre.
//!
//!     cargo run --example plain_function

use warptune::{Candidate, INVALID_SCORE, Parameter, Search, Space};

fn cost(candidate: &Candidate) -> f64 {
    let [Some(width), Some(depth), Some(height)] =
        ["width", "depth", "height"].map(|side| candidate[side].as_f64())
    else {
        return INVALID_SCORE;
    };
    let price = if candidate["material"].as_str() == Some("card") { 1.0 } else { 1.6 };
    price * 2.0 * (width * depth + width * height + depth * height)
}

fn main() -> warptune::Result<()> {
    let space = Space::builder()
        .parameter(Parameter::range("width", 1..=40, 1))
        .parameter(Parameter::range("depth", 1..=40, 1))
        .parameter(Parameter::range("height", 1..=40, 1))
        .parameter(Parameter::choice("material", ["card", "tin"]))
        .constraint("width * depth * height >= 1000")
        .constraint("material == 'tin' || height <= 8")
        .build()?;

    let result = Search::new(space).minimize().generations(30).pool_size(15).seed(1).workers(4).run(&cost)?;
    if let Some(best) = result.best() {
        println!("best of {} trials: {} costs {}", result.trials().len(), best.config(), best.score());
    }
    Ok(())
}
