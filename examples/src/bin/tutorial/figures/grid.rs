//! Pictures made of coloured, labelled cells.

use kerf_layout::MatrixCoord;
use svg::{
    Document, Node,
    node::element::{Rectangle, Text},
};

const COLOURS: [&str; 8] =
    ["#8ecae6", "#ffb703", "#b5e48c", "#f4a3b4", "#cdb4db", "#f9e784", "#83c5be", "#ddb892"];
const BLANK: &str = "#f1f1f1";
const ROW_HEIGHT: usize = 22;
/// About the mean in a title, if the browser takes a wide font.
const LETTER_WIDTH: usize = 7;
const TITLE_HEIGHT: usize = 26;
const MARGIN: usize = 14;

pub fn at(row: usize, column: usize) -> MatrixCoord {
    MatrixCoord::new(row, column)
}

/// Cells that lie side by side, under a title.
pub struct Grid {
    title: &'static str,
    extent: MatrixCoord,
    column_width: usize,
    /// Where each starts, how many cells it spans, its colour and its label.
    cells: Vec<(MatrixCoord, MatrixCoord, Option<usize>, String)>,
}

impl Grid {
    pub fn new(title: &'static str, rows: usize, columns: usize, column_width: usize) -> Self {
        Self { title, extent: MatrixCoord::new(rows, columns), column_width, cells: Vec::new() }
    }

    /// Every cell, from its coordinate.
    pub fn filled<L: ToString>(mut self, cell: impl Fn(MatrixCoord) -> (Option<usize>, L)) -> Self {
        for index in 0..self.extent.count() {
            let at = MatrixCoord::new(index / self.extent.column(), index % self.extent.column());
            let (colour, label) = cell(at);
            self.put(at, colour, label);
        }
        self
    }

    /// One cell, unless it lies outside.
    pub fn put(&mut self, at: MatrixCoord, colour: Option<usize>, label: impl ToString) {
        self.span(at, MatrixCoord::new(1, 1), colour, label);
    }

    pub fn span(
        &mut self,
        at: MatrixCoord,
        extent: MatrixCoord,
        colour: Option<usize>,
        label: impl ToString,
    ) {
        if at.within(self.extent) {
            self.cells.push((at, extent, colour, label.to_string()));
        }
    }

    fn cell(&self) -> MatrixCoord {
        MatrixCoord::new(ROW_HEIGHT, self.column_width)
    }

    /// The title may be wider than the cells.
    fn size(&self) -> MatrixCoord {
        let cells = self.extent * self.cell();
        MatrixCoord::new(cells.row(), cells.column().max(self.title.len() * LETTER_WIDTH))
    }

    fn draw(&self, picture: &mut Document, left: usize) {
        let title = Text::new(self.title).set("x", left).set("y", MARGIN + TITLE_HEIGHT / 2);
        picture.append(title.set("text-anchor", "start").set("font-size", 13));
        for (at, extent, colour, label) in &self.cells {
            let corner = MatrixCoord::new(MARGIN + TITLE_HEIGHT, left) + *at * self.cell();
            let size = *extent * self.cell();
            let fill = colour.map_or(BLANK, |colour| COLOURS[colour % COLOURS.len()]);
            picture.append(rectangle(corner, size, fill).set("stroke", "white"));
            if !label.is_empty() {
                let middle = corner + size / MatrixCoord::new(2, 2);
                picture.append(Text::new(label).set("x", middle.column()).set("y", middle.row() + 4));
            }
        }
    }
}

fn rectangle(corner: MatrixCoord, size: MatrixCoord, fill: &str) -> Rectangle {
    let placed = Rectangle::new().set("x", corner.column()).set("y", corner.row());
    placed.set("width", size.column()).set("height", size.row()).set("fill", fill)
}

/// The grids from left to right, on white so that they show in a dark theme too.
pub fn picture(grids: &[Grid]) -> Document {
    let sizes: Vec<_> = grids.iter().map(Grid::size).collect();
    let width = MARGIN + sizes.iter().map(|size| size.column() + MARGIN).sum::<usize>();
    let height = 2 * MARGIN + TITLE_HEIGHT + sizes.iter().map(|size| size.row()).max().unwrap_or(0);
    let mut picture = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("font-family", "sans-serif")
        .set("font-size", 11)
        .set("text-anchor", "middle")
        .add(rectangle(MatrixCoord::new(0, 0), MatrixCoord::new(height, width), "white"));
    let mut left = MARGIN;
    for (grid, size) in grids.iter().zip(sizes) {
        grid.draw(&mut picture, left);
        left += size.column() + MARGIN;
    }
    picture
}
