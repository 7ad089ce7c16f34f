"""What the figures plot, read back from their axes."""

import itertools

import numpy as np
import pytest
from matplotlib.text import Text
from report_support import invented, save

from facil_lt.config.parts import APPROACHES, STAGES
from facil_lt.papers.grids import CIFAR
from facil_lt.report.canvas import Palette, render
from facil_lt.report.comparison_plots import compute_plot, curves_plot, frontier, last_layer_plot
from facil_lt.report.distributions import cifar_scenario
from facil_lt.report.exhibits import Picture
from facil_lt.report.paper_figures import LAYOUTS, panels_of, paper_figures
from facil_lt.report.plots import voronoi_edges
from facil_lt.report.protocols import protocols
from facil_lt.report.runs import Runs

PALETTE = Palette(APPROACHES.built_in)


def drawn(results, grid):
    (layout,) = (layout for layout in LAYOUTS if layout.grid == grid)
    return layout.draw(panels_of(layout, CIFAR, Runs(results)), PALETTE)


def legends(canvas):
    return [text.get_text() for legend in canvas.figure.legends for text in legend.get_texts()]


def test_class_distributions_are_the_papers():
    ordered, shuffled = (cifar_scenario(lt).images_per_class for lt in ("ordered", "shuffled"))
    assert (sum(ordered), ordered[0], ordered[-1]) == (10847, 500, 5)
    assert sorted(shuffled, reverse=True) == ordered != shuffled


def test_curves_are_means_over_seeds_with_the_nearest_mean_beside_them(tmp_path):
    save(tmp_path, *(invented([60 - task + 4 * seed for task in range(11)], tasks=10, seed=seed) for seed in (0, 1)))
    canvas = drawn(tmp_path, "liu-fig4")
    x, y = canvas.axes[0].lines[0].get_data()
    assert (list(x), list(y)) == (list(range(50, 101, 5)), list(range(62, 51, -1)))
    assert legends(canvas) == ["LUCIR (57.00)", "LUCIR, NCM (51.30)"]


def test_exemplar_figure_needs_two_memory_sizes(tmp_path):
    save(tmp_path, invented(40))
    (layout,) = (layout for layout in LAYOUTS if layout.grid == "liu-fig7")
    assert panels_of(layout, CIFAR, Runs(tmp_path)) == []
    save(tmp_path, invented(30, exemplars=5))
    assert drawn(tmp_path, "liu-fig7").axes[0].lines[0].get_xydata().tolist() == [[5, 30], [20, 40]]


def test_class_orders_weigh_equally_whatever_their_seeds(tmp_path):
    save(tmp_path, invented(30), invented(34, seed=1), invented(40, order_seed=1994))
    save(tmp_path, invented(90, order_seed=1995) | {"data_digest": "other images"})
    assert legends(drawn(tmp_path, "liu-fig10")) == ["LUCIR (36.00 ± 5.66, n = 2)"]


def test_multipliers_are_those_after_the_last_task(tmp_path):
    record = invented(lt="ordered", stage2="lws")
    save(tmp_path, record)
    bars = [patch.get_data().values for patch in drawn(tmp_path, "liu-fig8").axes[0].patches]
    assert [len(task) for task in bars] == record["classes_per_task"]
    assert np.concatenate(bars).tolist() == record["lws_multipliers"][-1]


def test_long_and_tail_classes_go_by_size(tmp_path):
    counts = np.array(invented()["images_per_class"][:50])
    save(tmp_path, invented([np.where(counts > np.median(counts), 70, 10)] + [0] * 5))
    assert [bar.get_height() for bar in drawn(tmp_path, "kalla-fig1").axes[0].patches] == [70, 10, 40]


def test_confusing_classes_are_chosen_by_all_methods_alike(tmp_path):
    plain, aligned = [50] * 25 + [52] * 25, [90] * 25 + [20] * 25
    for stage, base in (("none", plain), ("gvalign", aligned)):
        save(tmp_path, invented([base] + [0] * 5, lt="conventional", stage2=stage))
    assert [bar.get_height() for bar in drawn(tmp_path, "kalla-fig6").axes[0].patches] == [50, 52, 90, 20]


def test_voronoi_figure_says_it_is_a_projection_and_scores_the_new_classes(tmp_path):
    record = invented([0, [0] * 50 + [39] * 10] + [0] * 4, stage2="gvalign")
    record["per_class_accuracy_before_stage2"][1] = [99] * 50 + [34] * 10
    save(tmp_path, record)
    (axes,) = drawn(tmp_path, "kalla-fig4").axes
    assert axes.get_title() == "5 steps: new classes 34.0% → 39.0%"
    assert "2-D projection" in axes.get_xlabel()


@pytest.mark.parametrize("count", [3, 5, 10, 20])
def test_voronoi_edges_are_scipys(count):
    from scipy.spatial import Voronoi

    sites = np.random.default_rng(count).normal(size=(count, 2))
    edges, expected = np.array(voronoi_edges(sites, reach=1e4)), Voronoi(sites)
    assert len(edges) == len(expected.ridge_points)
    corners = np.unique(edges[np.linalg.norm(edges, axis=2) < 5e3].round(6), axis=0)
    np.testing.assert_allclose(corners, np.unique(expected.vertices.round(6), axis=0), atol=1e-5)


def test_voronoi_of_collinear_and_equal_sites():
    edges = voronoi_edges(np.array([[0.0, 0], [2, 0], [4, 0]]), reach=1)
    assert [edge.tolist() for edge in edges] == [[[1, -1], [1, 1]], [[3, -1], [3, 1]]]
    assert voronoi_edges(np.zeros((2, 2)), reach=1) == []


def test_a_short_schedule_stands_in_labelled_and_only_while_the_full_one_is_missing(tmp_path):
    def pictures():
        return {f.name: f for f in paper_figures([Runs(tmp_path)], PALETTE) if isinstance(f, Picture)}

    save(tmp_path, invented(stage2="gvalign", tasks=10, epochs=20))
    (short,) = pictures().values()
    assert short.name == "kalla-fig4-cifar100-20ep" and "at 20 epochs" in short.title
    save(tmp_path, invented(stage2="gvalign", tasks=10))
    assert list(pictures()) == ["kalla-fig4-cifar100"]


def test_every_method_has_a_look_of_its_own():
    methods = itertools.product(APPROACHES.built_in, STAGES.built_in)
    looks = [PALETTE.line({"approach": approach, "stage2": stage}) for approach, stage in methods]
    assert len({(look["color"], look["marker"]) for look in looks}) == len(looks)


def test_compute_is_cpu_time_on_a_cpu_and_never_shares_an_axis_with_a_gpu(tmp_path):
    phases = {"phases": [{"seconds": 60, "cpu_seconds": 400}, {"seconds": 30, "cpu_seconds": 200}]}
    save(tmp_path, invented(40) | phases, invented(45, approach="podnet") | {"device": "cuda", "hardware": "Z1"})
    cpu, gpu = compute_plot(protocols(Runs(tmp_path).experiments)[0], PALETTE).axes
    assert (cpu.lines[0].get_xydata().tolist(), cpu.get_xlabel()) == ([[10, 40]], "CPU core-minutes (log scale)")
    assert (gpu.lines[0].get_xydata().tolist(), gpu.get_xlabel()) == ([[90, 45]], "GPU seconds (log scale)")


def test_frontier():
    assert frontier([(3, 50), (1, 30), (2, 20), (1, 35), (4, 50)]) == [(1, 35), (3, 50)]


def test_last_layer_shows_each_class(tmp_path):
    record = invented()
    save(tmp_path, record)
    (axes,) = last_layer_plot(protocols(Runs(tmp_path).experiments)[0].rows).axes
    assert np.concatenate([patch.get_data().values for patch in axes.patches]).tolist() == record["head_weight_norms"]


@pytest.mark.parametrize("plot", [curves_plot, compute_plot])
def test_twenty_methods_on_a_thousand_classes_stay_inside_the_figure(tmp_path, plot):
    methods = list(itertools.product(("lucir", "podnet", "eeil", "lwf", "bic"), ("none", "lws"), (10, 20)))
    big = {"classes": 1000, "base_classes": 500}
    save(tmp_path, *(invented(approach=a, stage2=s, epochs=epochs, **big) for a, s, epochs in methods))
    canvases = []
    render(lambda: canvases.append(plot(protocols(Runs(tmp_path).experiments)[0], PALETTE)) or canvases[0])
    (canvas,) = canvases
    assert len(legends(canvas)) == 20
    inches = canvas.figure.get_tightbbox()
    assert inches.x0 >= 0 and inches.y0 >= 0 and inches.x1 <= canvas.width and inches.y1 <= canvas.height


def test_numbers_of_runs_in_one_spot_do_not_overlap(tmp_path):
    crowd = (invented(20, epochs=epochs) for epochs in range(1, 13))
    save(tmp_path, *crowd, invented(5, approach="lwf"), invented(50, approach="podnet"))
    canvases = []
    render(lambda: canvases.append(compute_plot(protocols(Runs(tmp_path).experiments)[0], PALETTE)) or canvases[0])
    boxes = [Text.get_window_extent(number) for number in canvases[0].axes[0].texts]
    assert len(boxes) == 14 and not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
