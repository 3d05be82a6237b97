from feal.annotation.spreadsheet import Spreadsheet

Sheet = Spreadsheet
