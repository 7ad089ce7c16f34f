"""What the figures plot, read back from their axes."""

import itertools
import json

import numpy as np
import pytest
from report_support import invented, pivot, plug_in, save

from facil_lt.core.errors import FacilError
from facil_lt.papers.exhibits import FIGURES
from facil_lt.papers.grids import CIFAR
from facil_lt.report import leaderboards
from facil_lt.report.canvas import render
from facil_lt.report.exhibits import Picture
from facil_lt.report.paper_plots import DRAWINGS, cifar_scenario
from facil_lt.report.papers import Papers
from facil_lt.report.plots import KINDS, Chart, confusion_matrix
from facil_lt.report.runs import Library


def drawn(results, kind, **selection):
    return KINDS[kind](Chart(pivot(results, kind, **selection)))


def paper_figure(results, name):
    (layout,) = (layout for layout in FIGURES if layout.name == name)
    found = Papers(Library(results).own).pivot(layout, CIFAR)
    return found and (DRAWINGS.get(layout.drawing) or KINDS[found.selection.kind])(Chart(found))


def legends(canvas):
    return [text.get_text() for legend in canvas.figure.legends for text in legend.get_texts()]


def test_curves_are_means_over_seeds_and_the_users_method_stands_out(tmp_path):
    save(tmp_path, invented(40), *(plug_in([60 - task + 4 * seed for task in range(6)], seed=seed) for seed in (0, 1)))
    canvas = drawn(tmp_path, "curves")
    theirs, ours = canvas.axes[0].lines
    assert ours.get_xydata().tolist() == [[50 + 10 * task, 62 - task] for task in range(6)]
    assert legends(canvas) == ["LUCIR: 40.00", "Mine: 59.50 ± 2.83"]
    assert ours.get_linewidth() > 2 * theirs.get_linewidth() and theirs.get_color() == "#56b4e9"
    theirs, ours = drawn(tmp_path, "curves", highlight=("lucir",)).axes[0].lines
    assert theirs.get_linewidth() > 2 * ours.get_linewidth()


def test_a_plug_ins_colour_is_used_if_it_is_one(tmp_path):
    for name, colour in (("good", "#123456"), ("bad", "not a colour")):
        save(tmp_path / name, plug_in() | {"method": {"colour": colour}})
    assert [drawn(tmp_path / n, "curves").axes[0].lines[0].get_color() for n in ("good", "bad")] == [
        "#123456",
        "#009E73",
    ]


def test_a_baseline_without_the_setting_is_a_level_line(tmp_path):
    save(tmp_path, invented(40), plug_in(50, mine_weight=10), plug_in(45, mine_weight=2))
    level, line = drawn(tmp_path, "setting", x="mine_weight").axes[0].lines
    assert (list(level.get_ydata()), line.get_xydata().tolist()) == ([40, 40], [[2, 45], [10, 50]])


def test_bars_and_classes(tmp_path):
    sizes = invented(dataset="digits", rho=0.1)["images_per_class"]
    save(tmp_path, invented([0, 0, 0, [size // 5 for size in sizes]], dataset="digits", rho=0.1))
    line = drawn(tmp_path, "classes").axes[0].lines[1]
    assert line.get_ydata().tolist() == sorted((size // 5 for size in sizes), reverse=True)
    (axes,) = drawn(tmp_path, "bars", metric=("last_accuracy", "wall_minutes")).axes
    assert axes.patches[0].get_width() == pytest.approx(np.mean([size // 5 for size in sizes]))
    assert axes.texts[1].get_text() == "1.5 wall minutes"


def test_confusions_are_shares_of_the_true_class_whatever_the_class_order():
    record = {"class_names": ["a", "b", "c"], "test_images_per_class": [10, 4, 5], "confusions": [[0, 2, 3], [1, 0, 1]]}
    assert confusion_matrix(record, ["c", "a", "b"]).tolist() == [[100, 0, 0], [30, 70, 0], [0, 25, 75]]


def test_compute_is_cpu_time_on_a_cpu_and_never_shares_an_axis_with_a_gpu(tmp_path):
    phases = {"phases": [{"task": 0, "name": "", "epochs": 1, "images": 1, "seconds": 90, "cpu_seconds": 600}]}
    save(tmp_path, invented(40) | phases, invented(45, approach="podnet") | {"device": "cuda", "hardware": "Z1"})
    cpu, gpu = drawn(tmp_path, "compute").axes
    assert (cpu.lines[0].get_xydata().tolist(), cpu.get_xlabel()) == ([[10, 40]], "CPU core minutes (log scale)")
    assert (gpu.lines[0].get_xydata().tolist(), gpu.get_xlabel()) == ([[1.5, 45]], "GPU minutes (log scale)")


@pytest.mark.parametrize("kind", ["curves", "compute"])
def test_twelve_methods_on_a_thousand_classes_stay_inside_a_column(tmp_path, kind):
    methods = itertools.product(("lucir", "podnet", "eeil"), ("none", "lws"), (10, 20))
    save(tmp_path, *(invented(approach=a, stage2=s, epochs=e, classes=1000, base_classes=500) for a, s, e in methods))
    canvases = []
    render(lambda: canvases.append(drawn(tmp_path, kind, rows=("variant",))) or canvases[0], ["png"])
    figure, lines = canvases[0].figure, canvases[0].axes[0].lines
    inches = figure.get_tightbbox()
    assert len(legends(canvases[0])) == len({(line.get_color(), line.get_marker()) for line in lines}) == 12
    assert inches.x0 >= 0 and inches.y0 >= 0 and inches.x1 <= 3.5 and inches.y1 <= figure.get_figheight()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["confusion"], "has no valid confusions"),
        (["setting"], "needs --x"),
        (["classes", "--metric", "forgetting"], "takes no --metric"),
        (["curves", "--metric", "seconds"], "has no valid seconds after each task"),
        (["curves", "--published", "liu2022"], "liu2022 has no valid accuracy"),
        (["-o", "figure.jpg"], "end it in"),
    ],
)
def test_what_cannot_be_drawn_is_named(cli, tmp_path, arguments, cause):
    save(tmp_path / "results", invented())
    result = cli("plot", *arguments)
    assert result.exit_code == 1 and cause in result.stderr and not list(tmp_path.glob("*.pdf"))


def test_class_distributions_are_the_papers():
    ordered, shuffled = (cifar_scenario(lt).images_per_class for lt in ("ordered", "shuffled"))
    assert (sum(ordered), ordered[0], ordered[-1]) == (10847, 500, 5)
    assert sorted(shuffled, reverse=True) == ordered != shuffled


def test_the_papers_curves_have_the_nearest_mean_beside_them(tmp_path):
    save(tmp_path, invented(50, tasks=10))
    assert legends(paper_figure(tmp_path, "liu-fig4")) == ["LUCIR: 50.00", "LUCIR, NCM: 45.00"]


def test_the_exemplar_figure_needs_two_memory_sizes(tmp_path):
    save(tmp_path, invented(40))
    assert paper_figure(tmp_path, "liu-fig7") is None
    save(tmp_path, invented(30, exemplars=5))
    assert paper_figure(tmp_path, "liu-fig7").axes[0].lines[0].get_xydata().tolist() == [[5, 30], [20, 40]]


def test_class_orders_weigh_equally_whatever_their_seeds(tmp_path):
    save(tmp_path, invented(32), invented(90, seed=1), invented(40, order_seed=1994))
    assert legends(paper_figure(tmp_path, "liu-fig10")) == ["LUCIR: 36.00 ± 5.66"]


def test_multipliers_are_those_after_the_last_task(tmp_path):
    save(tmp_path, record := invented(lt="ordered", stage2="lws"))
    bars = [patch.get_data().values for patch in paper_figure(tmp_path, "liu-fig8").axes[0].patches]
    assert np.concatenate(bars).tolist() == record["lws_multipliers"][-1]


@pytest.mark.parametrize("damaged", [None, "text", [], [[1.0]], [["a"] * 100], [[float("nan")] * 100]])
def test_damaged_multipliers_cost_their_figure_alone(tmp_path, damaged):
    (path,) = save(tmp_path, invented(lt="ordered", stage2="lws") | {"lws_multipliers": "DAMAGED"})
    path.write_text(path.read_text().replace('"DAMAGED"', json.dumps(damaged)))
    with pytest.raises(FacilError, match="has no valid lws_multipliers"):
        paper_figure(tmp_path, "liu-fig8")


def test_long_and_tail_classes_go_by_size(tmp_path):
    counts = np.array(invented()["images_per_class"][:50])
    save(tmp_path, invented([np.where(counts > np.median(counts), 70, 10)] + [0] * 5))
    assert [bar.get_height() for bar in paper_figure(tmp_path, "kalla-fig1").axes[0].patches] == [70, 10, 40]


def test_confusing_classes_are_chosen_by_all_methods_alike(tmp_path):
    for stage, base in (("none", [50] * 25 + [52] * 25), ("gvalign", [90] * 25 + [20] * 25)):
        save(tmp_path, invented([base] + [0] * 5, lt="conventional", stage2=stage))
    assert [bar.get_height() for bar in paper_figure(tmp_path, "kalla-fig6").axes[0].patches] == [50, 52, 90, 20]


def test_a_boundary_lies_midway_between_two_classifiers_and_the_title_scores_the_new_classes(tmp_path):
    record = invented([0, [0] * 50 + [39] * 10] + [0] * 4, stage2="gvalign")
    record["per_class_accuracy_before_stage2"][1] = [99] * 50 + [34] * 10
    sites = {"classifiers_before": [[0, 0], [1, 0]], "classifiers_after": [[0, 0], [3, 0]]}
    record["projection"] = {"classes": [50, 51], "labels": [50, 51], "features": [[0, -1], [1, 1]], **sites}
    save(tmp_path, record)
    (axes,) = paper_figure(tmp_path, "kalla-fig4").axes
    assert axes.get_title().endswith("new classes 34.0% → 39.0%")
    contours = [each.get_paths()[0].vertices[:, 0] for each in axes.collections if hasattr(each, "levels")]
    assert [set(x.round(6)) for x in contours] == [{0.5}, {0.5}, {1.5}, {1.5}]


def test_a_short_schedule_stands_in_and_says_so_only_while_the_full_one_is_missing(tmp_path):
    def notes():
        (picture,) = (figure for figure in Papers(Library(tmp_path).own).figures() if isinstance(figure, Picture))
        return " ".join(picture.notes)

    save(tmp_path, invented(stage2="gvalign", tasks=10, epochs=20))
    assert "--epochs 20" in notes()
    save(tmp_path, invented(stage2="gvalign", tasks=10))
    assert "--epochs" not in notes()


def test_each_cell_counts_once_against_its_published_value_and_lius_comes_first(tmp_path):
    save(tmp_path, invented(37, approach="podnet"), invented(42, lt="ordered"))
    library = Library(tmp_path)
    (picture,) = Papers(library.own + library.reference).against_published()
    assert f"{(37 - 34.64 + 42.69 - 42) / 2:.2f} points by task" in picture.notes[0] and "2 cells" in picture.notes[0]


def test_a_leaderboards_figures_name_a_row_as_its_table_does(tmp_path, monkeypatch):
    save(tmp_path, invented(40), invented(45, lr=0.05), invented(42, approach="podnet"))

    def legend_as_notes(shown, name):
        return Picture(name=name, title=name, files={}, notes=legends(KINDS["curves"](Chart(shown))))

    monkeypatch.setattr(leaderboards, "make_picture", legend_as_notes)
    (board,) = leaderboards.leaderboards(Library(tmp_path).own)
    curves = next(board.pictures(with_weights=False))
    assert [row[0].text for row in board.pivot.rows] == ["LUCIR (--lr 0.05)", "PODNet", "LUCIR"]
    assert curves.notes[1:] == ["LUCIR (--lr 0.05)", "PODNet"]
