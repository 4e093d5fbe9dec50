"""Pairing needs headers alone, so every scan here is one file under many names."""

from datetime import date, timedelta

import pydicom
import pytest

import tcd_fast
from tcd_fast import InputError
from tcd_fast.cohort.selection import Criteria, select_patients
from tcd_fast.formats.tables import write_table

OWN, SITE = "Reconstructed_DaTSCAN", "DaTSCAN_site_recon"


def tracer(name="", nuclide=""):
    item, code = pydicom.Dataset(), pydicom.Dataset()
    item.Radiopharmaceutical, code.CodeMeaning, item.RadionuclideCodeSequence = (
        name,
        nuclide,
        [code],
    )
    return {"RadiopharmaceuticalInformationSequence": [item]}


@pytest.fixture
def pair(scan_path, tmp_path):
    """From scans (days, description, visit, tags), the days of the pair or why there is none."""

    def choose(*scans, folder="I", listed=True):
        rows, days = [], {}
        for number, (after, description, visit, *tags) in enumerate(scans, 1):
            day = date(2012, 1, 1) + timedelta(after)
            rows.append([number + 100 * (folder == "S"), 7, visit, day])
            if description:
                path = tmp_path / f"PPMI/7/{description}/{day}_10_00_00.0/{folder}{number}/a.dcm"
                path.parent.mkdir(parents=True)
                header = pydicom.dcmread(scan_path, stop_before_pixels=True)
                header.update(tags[0] if tags else {})
                header.save_as(path)
                days[path] = after
        table, log = tmp_path / "All_Images.csv", tmp_path / "log.csv"
        write_table(table, ["image_id", "subject_id", "image_visit", "image_date"], rows)
        log.write_text("PATNO,LEDTRT,STARTDT,STOPDT,LEDD\n7,Sinemet,01/2010,,300")
        selection = select_patients([tmp_path], Criteria(log, collection=table if listed else None))
        if selection.left_out:
            return selection.left_out[0].reason
        (patient,) = selection.patients
        if patient.followup is None:
            return f"no month 12 among {[days[path] for path in patient.scans.values()]}"
        return days[patient.scans[0]], days[patient.scans[patient.followup]]

    return choose


@pytest.mark.parametrize(
    "other",
    [
        (365, SITE, ""),
        (365, "AV-133_Reconstructed", ""),
        (365, "Reconstructed_TRODAT", ""),
        (365, OWN, "", tracer("AV133")),
        (365, OWN, "", tracer("FP-CIT", "^18^Fluorine")),
        (365, OWN, "", tracer(nuclide="^99m^Technetium")),
    ],
)
def test_another_tracer_or_reconstruction_is_no_followup(pair, other):
    own = tracer("Ioflupane I^123^", "^123^Iodine")
    assert pair((0, OWN, "", own), other, (420, OWN, ""), listed=False) == (0, 420)


@pytest.mark.parametrize(
    ("scans", "outcome"),
    [
        ([(0, OWN), (365, SITE)], "another tracer or reconstruction do not count"),
        ([(0, "OSEM"), (365, "FBP")], "no scan after the screening"),
        ([(0, "FBP"), (0, "OSEM"), (400, "OSEM")], (0, 400)),
        ([(0, SITE), (365, OWN), (730, OWN)], "no screening scan to pair: that of 2012-01-01"),
        ([(0, "AV-133"), (365, "AV-133")], "no reconstructed DaTscan"),
    ],
)
def test_a_pair_is_of_one_reconstruction(pair, scans, outcome):
    found = pair(*((*scan, "") for scan in scans), listed=False)
    assert found == outcome or outcome in found


@pytest.mark.parametrize("folder", "IS")
@pytest.mark.parametrize(
    ("visits", "outcome"),
    [
        ({0: "SC", 365: "U01", 430: "V04"}, (0, 430)),
        ({0: "Screening", 400: "ST"}, (0, 400)),
        ({0: "U01", 60: "sc", 430: "Month 12"}, (60, 430)),
        ({0: "SC", 540: "V06"}, "no month 12 among [0, 540]"),
        *(
            ({0: visit, 365: "V06"}, f"first is from visit {visit}")
            for visit in ("ST", "PW", "V04")
        ),
    ],
)
def test_visits_are_what_the_table_says(pair, folder, visits, outcome):
    found = pair(*((days, OWN, visit) for days, visit in visits.items()), folder=folder)
    assert found == outcome or outcome in found


def test_a_screening_scan_that_was_not_downloaded_is_missed(pair):
    assert "dates that visit 2012-01-01" in pair((0, "", "SC"), (365, OWN, ""), (730, OWN, ""))


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ({}, tracer("TRODAT-1"), "is of TRODAT, and the first scan of DaTscan"),
        (
            {"CorrectedImage": ["UNIF", "ATTN"]},
            {"CorrectedImage": "UNIF"},
            "attenuation correction",
        ),
        ({"ConvolutionKernel": "OSEM 4i10s"}, {"ReconstructionMethod": "FBP"}, "back-projection"),
    ],
)
def test_headers_that_disagree_make_no_pair(download, tmp_path, first, later, cause):
    paths = tmp_path / "first.dcm", tmp_path / "later.dcm"
    sources = sorted(download.glob("PPMI/900001/**/*.dcm"))
    for source, tags, path in zip(sources, (first, later), paths, strict=True):
        (scan := pydicom.dcmread(source)).update(tags)
        scan.save_as(path)
    assert cause in tcd_fast.inspect_scan(paths[1], baseline=paths[0]).flags[-1]
    header = ["subject", "screening", "followup", "ledd"]
    write_table(tmp_path / "pairs.csv", header, [["a", *paths, 0]])
    with pytest.raises(InputError, match=cause):
        tcd_fast.prepare(tmp_path / "pairs.csv", tmp_path / "cohort")
