// A table that would hide its last columns gets tighter. If that is not enough, it shows each row as a list of headings and values.
for (const table of document.querySelectorAll(".table-wrapper table")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const cell of table.querySelectorAll("td")) {
        if (headings[cell.cellIndex]) {
            cell.dataset.heading = headings[cell.cellIndex];
        }
    }
    const fit = () => {
        table.classList.remove("tight", "stacked");
        for (const style of ["tight", "stacked"]) {
            table.classList.toggle(style, table.offsetWidth > table.parentElement.clientWidth);
        }
    };
    fit();
    // The fonts and the sidebar change the widths too.
    document.fonts.ready.then(fit);
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(table.parentElement);
}
