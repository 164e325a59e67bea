//! Rectangles and text, written as SVG.

/// The picture's width, and the space at its sides.
pub const WIDTH: f64 = 1040.0;
pub const MARGIN: f64 = 24.0;
/// Where the left and the right column start, and their width.
pub const COLUMNS: [f64; 2] = [MARGIN, WIDTH / 2.0 + MARGIN / 2.0];
pub const COLUMN_WIDTH: f64 = WIDTH / 2.0 - 1.5 * MARGIN;

/// Light enough for dark text. Neighbours differ in lightness as well as in hue.
pub const COLOURS: [&str; 8] = ["#8ec1ea", "#fbc07a", "#9fdcae", "#f39c9c", "#d3c2f0", "#f5e97f", "#74cfcb", "#f9cfe4"];
pub const GREY: &str = "#e3e6ea";

const STYLE: &str = "text{font-family:'DejaVu Sans',Verdana,sans-serif;font-size:12px;fill:#1c2530}\
    .heading{font-size:16px;font-weight:bold}.label{font-weight:bold}.note{fill:#56616e}\
    .code{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;font-size:14px;font-weight:bold}\
    .cell{font-size:10px;text-anchor:middle}.name{text-anchor:middle}\
    .tick{font-size:10px;fill:#56616e}.end{font-size:10px;fill:#56616e;text-anchor:end}rect{stroke:#fff}";

/// A class of the style sheet.
#[derive(Clone, Copy, Debug)]
pub enum Style {
    Heading,
    Label,
    Note,
    Code,
    /// Small and centred.
    Cell,
    /// Centred.
    Name,
    Tick,
    /// Like `Tick`, but right-aligned.
    End,
}

#[derive(Default)]
pub struct Canvas {
    body: String,
    /// The y at which the next part of the picture starts.
    pub top: f64,
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn short(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

impl Canvas {
    pub fn text(&mut self, [x, y]: [f64; 2], style: Style, text: &str) {
        let class = format!("{style:?}").to_lowercase();
        self.body +=
            &format!("<text x=\"{}\" y=\"{}\" class=\"{class}\">{}</text>\n", short(x), short(y), escaped(text));
    }

    pub fn rect(&mut self, corner: [f64; 2], size: [f64; 2], fill: &str) {
        let ([x, y], [width, height]) = (corner.map(short), size.map(short));
        self.body += &format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" fill=\"{fill}\"/>\n");
    }

    /// A rectangle with the first of `labels` that fits in it.
    pub fn cell(&mut self, [x, y]: [f64; 2], [width, height]: [f64; 2], fill: &str, labels: &[String]) {
        self.rect([x, y], [width, height], fill);
        let (style, letter, drop) = if height >= 28.0 { (Style::Name, 7.6, 4.3) } else { (Style::Cell, 6.4, 3.6) };
        let fits = |label: &&String| height >= 11.0 && label.chars().count() as f64 * letter <= width;
        if let Some(label) = labels.iter().find(fits) {
            self.text([x + width / 2.0, y + height / 2.0 + drop], style, label);
        }
    }

    /// Adds a line of text below what is drawn so far.
    pub fn line(&mut self, style: Style, text: &str) {
        self.top += if matches!(style, Style::Heading) { 40.0 } else { 19.0 };
        self.text([MARGIN, self.top], style, text);
    }

    pub fn group(&mut self, id: &str, draw: impl FnOnce(&mut Self)) {
        self.body += &format!("<g id=\"{id}\">\n");
        draw(self);
        self.body += "</g>\n";
    }

    pub fn finish(self, title: &str) -> String {
        let (height, title) = ((self.top + MARGIN).ceil(), escaped(title));
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\">\n\
             <title>{title}</title>\n<style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>",
            self.body
        )
    }
}
