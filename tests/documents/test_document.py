from contextlib import nullcontext

import docx
import pytest
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

import llamarail as lr
from tests.support.documents import write_pdf


def test_a_pdf_keeps_its_page_numbers(tmp_path):
    pages = [["First page.", "A docu-", "ment."], [], ["Café on the third."]]
    document = lr.Document.read(write_pdf(tmp_path / "a.pdf", pages))
    assert document.text.startswith("First page.\nA docu-\nment.")
    assert [document.page_of(document.text.index(it)) for it in ("ment", "Café")] == [1, 3]
    with pytest.raises(IndexError):
        document.page_of(-1)


@pytest.mark.parametrize(
    ("pages", "options", "cause"),
    [
        ([["Secret."]], {"encrypt": "password"}, "it is encrypted"),
        ([None, None], {}, "every page is a scan"),
        ([["Text."], None, ["Text."], None], {}, "pages 2, 4 are scans"),
        ([[]], {}, "no text in it"),
    ],
)
def test_a_pdf_that_cannot_be_read_says_why(tmp_path, pages, options, cause):
    with pytest.raises(lr.LlamarailError, match=f"a.pdf: .*{cause}"):
        lr.Document.read(write_pdf(tmp_path / "a.pdf", pages, **options))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.pdf", b"%PDF-1.4\n1 0 obj\n<<", "damaged"),
        ("a.pdf", b"<html>Not found</html>", "is no PDF"),
        ("a.docx", b"PK\3\4", "damaged"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "encrypted"),
        ("a.doc", b"\xd0\xcf\x11\xe0" + bytes(600), "save it as .docx"),
        ("a.bin", bytes(range(256)), "neither PDF, Word nor text"),
        ("a.txt", b" \n", "no text"),
    ],
)
def test_so_does_any_other_file(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(lr.LlamarailError, match=cause):
        lr.Document.read(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_alike_however_it_was_saved(tmp_path, encoding):
    text = (
        "# Der Vertrag\n\nDie Miete für das schöne Büro beträgt 900 € und ist monatlich fällig.\n"
    )
    (tmp_path / "a.md").write_text(text, encoding, newline="\r\n")
    assert lr.Document.read(tmp_path / "a.md").text == text


def test_a_word_file_reads_as_it_shows(tmp_path):
    word = docx.Document()
    word.sections[0].header.paragraphs[0].text = "Acme Ltd"
    word.add_paragraph("Before ").add_run("the table.").bold = True
    for cell, text in zip(word.add_table(2, 2)._cells, ["Item", "Price", "Tea", "3"], strict=True):
        cell.text = text
    word.add_paragraph("After <it> & more.")
    space = docx.oxml.ns.nsdecls("w")
    for markup in (
        "<w:ins {}><w:r><w:t>Smith</w:t><w:noBreakHyphen/></w:r></w:ins>",
        "<w:del {}><w:r><w:delText>Gone</w:delText></w:r></w:del>",
        "<w:moveFrom {}><w:r><w:t>Moved</w:t></w:r></w:moveFrom>",
        "<w:hyperlink {}><w:r><w:t>Jones</w:t></w:r></w:hyperlink>",
    ):
        word.paragraphs[-1]._p.append(docx.oxml.parse_xml(markup.format(space)))
    word.save(tmp_path / "a.docx")
    text = "Acme Ltd\n\nBefore the table.\n\nItem | Price\nTea | 3\n\nAfter <it> & more.Smith-Jones"
    assert lr.Document.read(tmp_path / "a.docx").text == text


@pytest.mark.parametrize(
    ("width", "height", "is_scan"), [(595, 825, True), (595, 400, False), (1100, 825, False)]
)
def test_a_long_header_does_not_hide_a_scan(tmp_path, width, height, is_scan):
    canvas = Canvas(str(path := tmp_path / "a.pdf"), (width, 842))
    canvas.drawInlineImage(Image.new("L", (60, 80), 200), 0, 0, width, 842)
    for line in range(3):
        canvas.drawString(100, height - 14 * line, "Case 1:23-cv-04567 Document 12-3 Page 1 of 9")
    canvas.save()
    with pytest.raises(lr.LlamarailError, match="is a scan") if is_scan else nullcontext():
        assert lr.Document.read(path).text.count("Case") == 3


def test_a_word_file_of_scans_is_not_read_as_its_header(tmp_path):
    Image.new("L", (60, 80), 200).save(scan := str(tmp_path / "scan.png"))
    word = docx.Document()
    word.sections[0].header.paragraphs[0].text = "Acme Ltd"
    word.add_picture(scan)
    word.save(tmp_path / "a.docx")
    with pytest.raises(lr.LlamarailError, match="its pages are pictures"):
        lr.Document.read(tmp_path / "a.docx")
