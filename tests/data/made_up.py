"""Exports in each device's layout, of any size, with values that can be worked out by hand."""

import json
import zipfile
from datetime import datetime, timedelta

START = datetime(2024, 5, 13)


def moments(count, start=START, **step):
    return [start + n * timedelta(**step) for n in range(count)]


def zipped(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


DEXCOM = {
    "en": "Index,Timestamp (YYYY-MM-DDThh:mm:ss),Event Type,Event Subtype,Patient Info,Device Info,"
    "Source Device ID,Glucose Value (UNIT),Insulin Value (u),Carb Value (grams),Duration (hh:mm:ss),"
    "Glucose Rate of Change (UNIT/min),Transmitter Time (Long Integer),Transmitter ID",
    "de": "Index,Zeitstempel (JJJJ-MM-TTThh:mm:ss),Ereignisart,Ereignisunterart,Patienteninfo,Geräteinfo,"
    "Quellgeräte-ID,Glukosewert (UNIT),Insulinwert (u),Kohlenhydratwert (Gramm),Dauer (hh:mm:ss),"
    "Glukoseänderungsrate (UNIT/min),Transmitterzeit,Transmitter-ID",
    "fi": "Indeksi,Aikaleima (VVVV-KK-PPThh:mm:ss),Laji,Alalaji,Potilas,Laite,Lähde,Arvo (UNIT),"
    "Insuliini (u),Hiilihydraatit (g),Kesto (hh:mm:ss),Muutos (UNIT/min),Lähettimen aika,Lähetin",
}


def dexcom(readings, language="en", unit="mg/dL"):
    """Rows, from 09:00. There is insulin and a meal at 08:30, and a finger prick of 300 at 09:02."""
    rows = [
        ["", "FirstName", "", "Test", "", "", "", "", "", "", "", ""],
        ["", "Alert", "High", "", "", "phone", "250", "", "", "", "", ""],
        ["2024-05-13T08:30:00", "Insulin", "Fast-Acting", "", "", "phone", "", "4", "", "", "", ""],
        ["2024-05-13T08:30:00", "Carbs", "", "", "", "phone", "", "", "40", "", "", ""],
        ["2024-05-13T09:02:00", "Calibration", "", "", "", "phone", "300", "", "", "", "", "", "8A"],
    ]
    for time, value in zip(moments(len(readings), START.replace(hour=9), minutes=5), readings, strict=True):
        rows.append([time.isoformat(), "EGV", "", "", "", "phone", str(value), "", "", "", "", "1", "8A"])
    header = DEXCOM[language].replace("UNIT", unit).split(",")
    return [header, *([str(index), *row] for index, row in enumerate(rows, 1))]


LIBREVIEW = {
    "de": "Glukose-Werte,Erstellt am,25-05-2024 09:55 UTC,Erstellt von,Test Person\n\nGerät,Seriennummer,"
    "Gerätezeitstempel,Aufzeichnungstyp,Glukosewert-Verlauf UNIT,Glukose-Scan UNIT",
    "ru": "Отчет,Создан,25.05.2024 09:55 UTC,Автор,Test Person\nTest Person,01.01.1970\nУстройство,Номер,"
    "Метка времени,Вид записи,История UNIT,Сканирование UNIT",
}


def libreview(readings, language="de", unit="mg/dL"):
    """From 09:00, grouped by type: a scan of 300 at 09:05, insulin at 08:30 and food at 08:00."""

    def row(time, kind, historic="", scan=""):
        return f'FreeStyle Libre 3,A-1,{time:%d-%m-%Y %H:%M},{kind},"{historic}",{scan}' + "," * 13

    nine = START.replace(hour=9)
    header = LIBREVIEW[language].replace("UNIT", unit) + "".join(f",Spalte {n}" for n in range(13))
    rows = [
        row(time, 0, value)
        for time, value in zip(moments(len(readings), nine, minutes=15), readings, strict=True)
    ]
    others = [row(nine.replace(minute=5), 1, scan=300), row(START.replace(hour=8, minute=30), 4)]
    return "\n".join([header, *rows, *others, row(START.replace(hour=8), 5)]) + "\n"


def embrace_plus(days, who="1-1-A"):
    """Off the wrist from 01:00 to 02:00 each day."""
    files = {}
    for day in moments(days, days=1):
        folder = f"participant_data/{day:%F}/{who}-3YK3/"
        files[f"{folder}metadata/{who}_metadata.csv"] = "time_zone,firmware\nUTC,3.1\n"
        for column, on, off in [
            ("pulse_rate_bpm", 70, ""),
            ("step_counts", 12, 0),
            ("activity_class", "still", ""),
        ]:
            rows = [f"timestamp_unix,timestamp_iso,participant_full_id,{column},missing_value_reason"]
            for time in moments(1440, day, minutes=1):
                value = f"{off},device_not_worn_correctly" if time.hour == 1 else f"{on},"
                unix = (time - datetime(1970, 1, 1)) // timedelta(milliseconds=1)
                rows.append(f"{unix},{time.isoformat()}Z,{who},{value}")
            files[f"{folder}digital_biomarkers/aggregated_per_minute/{who}_{day:%F}_{column}.csv"] = (
                "\n".join(rows)
            )
    return files


def e4(seconds, opening=2.0):
    start = "1715590800.000000"
    return {
        "EDA.csv": f"{start}\n4.000000\n{opening}\n" + "2.0\n" * (4 * seconds - 1),
        "TEMP.csv": f"{start}\n4.000000\n" + "33.1\n" * 4 * seconds,
        "BVP.csv": f"{start}\n64.000000\n" + "-1.5\n1.5\n" * 32 * seconds,
        "ACC.csv": f"{start}, {start}, {start}\n32.0, 32.0, 32.0\n" + "0,0,64\n" * 32 * seconds,
        "tags.csv": "1715590830.00\n1715590890.00\n",
        "info.txt": "What each file holds",
    }


def actigraph(rows, epoch="00:01:00", mode=13, header=None):
    """From midnight on 6 May, which only the banner tells from 5 June."""
    banner = [
        "------------ Data File Created By ActiGraph wGT3XBT ActiLife v6.13.4 Firmware v1.9.2 date format "
        "dd/MM/yyyy at 30 Hz  Filter Normal -----------",
        *("Serial Number: MOS2E0", "Start Time 00:00:00", "Start Date 06/05/2024"),
        *(f"Epoch Period (hh:mm:ss) {epoch}", "Download Time 10:00:00", "Download Date 20/05/2024"),
        *("Current Memory Address: 0", f"Current Battery Voltage: 4.07     Mode = {mode}", "-" * 50),
    ]
    return "\n".join([*banner, *filter(None, [header]), *rows]) + "\n"


def day_of_counts():
    """A mean of 1,000 from 09:00 to 19:00, of 10 from 01:00 to 06:00, and of 200 otherwise."""
    levels = [1000 if 9 <= hour < 19 else 10 if 1 <= hour < 6 else 200 for hour in range(24)]
    return [level + (5 if minute % 2 else -5) for level in levels for minute in range(60)]


def apple_record(kind, start, value, unit="count", source="Watch", minutes=1):
    family, unit = ("Category", "") if kind == "SleepAnalysis" else ("Quantity", f' unit="{unit}"')
    return (
        f' <Record type="HK{family}TypeIdentifier{kind}" sourceName="{source}" sourceVersion="10.1" '
        f'device="&lt;&lt;HKDevice: 0x1&gt;, name:{source}&gt;"{unit} creationDate="{start} -0700" '
        f'startDate="{start} -0700" endDate="{start + timedelta(minutes=minutes)} -0700" value="{value}"/>\n'
    )


def apple_health(days, beats=2):
    """With the faults of iOS 16: a broken DTD, a control character, and an attribute given twice."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield "<!DOCTYPE HealthData [\n<!ATTLIST Vision\n type CDATA\n]>\n"
    yield f'<HealthData locale="en_US">\n <ExportDate value="{START + timedelta(days=days)} -0700"/>\n'
    yield ' <Me HKCharacteristicTypeIdentifierDateOfBirth="1990-12-01"'
    yield ' HKCharacteristicTypeIdentifierBiologicalSex="HKBiologicalSexFemale"/>\n'
    yield ' <Workout sourceName="A\x0bB"><WorkoutStatistics startDate="1" startDate="2"/></Workout>\n'
    asleep = "HKCategoryValueSleepAnalysis"
    for day in moments(days + 1, days=1):
        night, late = day - timedelta(hours=1), day.replace(hour=23)
        yield apple_record("StepCount", day.replace(hour=9), 1000)
        yield apple_record("StepCount", day.replace(hour=9, minute=2), 900, source="iPhone")
        yield apple_record("StepCount", late, 50, source="iPhone") * 2
        yield apple_record("DistanceWalkingRunning", late, 2, "mi")
        yield apple_record("OxygenSaturation", late, 0.97, "%")
        yield apple_record("BodyMass", late, 60, "kg")
        yield apple_record("SleepAnalysis", night, f"{asleep}InBed", source="iPhone", minutes=540)
        yield apple_record("SleepAnalysis", night, f"{asleep}AsleepCore", minutes=360)
        yield apple_record("SleepAnalysis", day.replace(hour=5), f"{asleep}AsleepDeep", minutes=60)
        yield apple_record("SleepAnalysis", day, f"{asleep}AsleepUnspecified", source="Ring", minutes=390)
        for beat, time in enumerate(moments(beats, day, seconds=86_400 // beats)):
            yield apple_record("HeartRate", time, 60 + 20 * (beat % 2), "count/min")
            yield apple_record("ActiveEnergyBurned", time, 0.3, "Cal")
    yield "</HealthData>\n"


def takeout(days, seconds=60, hours=20):
    """In Los Angeles, worn for the last `hours` of each day, with 10 steps in each of those minutes."""
    data, files = "Takeout/Fitbit/Global Export Data", {}

    def entries(times, value):
        return json.dumps([{"dateTime": f"{time:%m/%d/%y %T}", "value": value} for time in times], indent=1)

    for day in moments(days + 1, days=1):
        worn = day + timedelta(hours=7 + 24 - hours)  # in UTC
        pulse = {"bpm": 65, "confidence": 2}
        files[f"{data}/heart_rate-{day:%F}.json"] = entries(
            moments(hours * 3600 // seconds, worn, seconds=seconds), pulse
        )
        files[f"{data}/steps-{day:%F}.json"] = entries(moments(hours * 60, worn, minutes=1), "10")
    month = moments(days + 20, days=1)
    files[f"{data}/sedentary_minutes-{START:%F}.json"] = entries(month, "900")
    files[f"{data}/resting_heart_rate-{START:%F}.json"] = entries(
        month, {"date": None, "value": 0.0, "error": 0.0}
    )
    sleeps = [
        {"logId": n, "dateOfSleep": f"{START:%F}", "minutesAsleep": n, "minutesAwake": 9, "levels": {}}
        for n in (400, 30)
    ]
    files[f"{data}/sleep-2024-04-13.json"] = json.dumps(sleeps[:1])
    files[f"{data}/sleep-2024-05-13.json"] = json.dumps(sleeps)
    files[f"{data}/distance-2024-05-13.json"] = "[]"
    return files | {
        "Takeout/Fitbit/Sleep Score/sleep_score.csv": f"sleep_log_entry_id,timestamp,overall_score\n"
        f"4,{START:%F}T07:10:00Z,72\n",
        "Takeout/Fitbit/Your Profile/Profile.csv": "id,full_name,date_of_birth,gender,timezone\n"
        "X,Test Person,1980-01-01,MALE,America/Los_Angeles\n",
        "Takeout/Fitbit/Paired Devices/Devices.csv": "wire_id,device_type\n1,Charge\n",
    }


def globem(people, features=1, days=2):
    files = {"SurveyData/pre.csv": "pid,date,CESD\nINS-W_000,2024-05-13,4\n"}
    for sensor in ("slp", "loc"):
        names = [f"f_{sensor}:m{n}{form}:allday" for n in range(features) for form in ("", "_dis", "_norm")]
        rows = [
            f"INS-W_{who:03},{day:%F}" + f",{day.day}.5,h,0.25" * features
            for who in range(people)
            for day in moments(days, days=1)
        ]
        files[f"FeatureData/{sensor}.csv"] = "\n".join([",".join(["pid", "date", *names]), *rows])
    return files
